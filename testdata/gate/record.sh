#!/bin/sh
# Records base.txt, same.txt and regressed.txt in the current folder.
set -eu
source=$(dirname "$0")/pages.c

record() { # OUTPUT RUNS [CFLAG]
    cc -O1 ${3-} -o pages "$source"
    rm -f "$1"
    for _ in $(seq "$2"); do
        LC_ALL=C perf stat --append -o "$1" -e task-clock,page-faults ./pages
    done
    rm pages
}

record base.txt 5
record same.txt 3
record regressed.txt 5 -DREGRESSION
