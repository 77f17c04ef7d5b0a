#!/bin/sh
# Records demo.c, and writes what perf makes of each recording to totals.txt. Needs root, for a neutral host name.
set -eu
[ "${1-}" = inside ] || exec unshare --uts "$0" inside
hostname demo
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p /tmp/demo
cd /tmp/demo
cp "$here/demo.c" .
cc -O1 -fno-omit-frame-pointer -pthread demo.c -o demo

record="nice -n -15 perf record --quiet --no-buildid-cache --no-bpf-event"
$record -e cpu-clock,page-faults -F 1000 -g --sample-cpu -o demo.data ./demo
$record -e '{cpu-clock,page-faults}:Su' -c 4000000 -o group.data ./demo
$record -e cpu-clock:u -F 250 --switch-events -o - ./demo >pipe.data

# These hold only a part of a run each.
$record -e cpu-clock:u -F 1000 --overwrite -m 1 -o overwrite.data ./demo
timeout --foreground -s KILL 1 $record -e cpu-clock:u -F 1000 -m 1 -o - sh -c './demo; ./demo; ./demo; ./demo' >killed.pipe.data || true
rm -rf pieces "$here/pieces"
mkdir pieces
$record -e '{cpu-clock,task-clock}:Su' -c 1000000 -m 1 --switch-output=12K -o pieces/run.data ./demo
install -m 644 overwrite.data killed.pipe.data "$here"
install -m 644 -D -t "$here/pieces" pieces/*

for file in demo.data group.data pipe.data; do
    install -m 644 $file "$here"
    perf script -i $file -F period,event |
        awk -v file=$file '{ sub(/:$/, "", $2); samples[$2]++; total[$2] += $1 }
            END { for (event in total) printf "%s %s %d %.0f\n", file, event, samples[event], total[event] }' | sort
done >"$here/totals.txt"
