# Tests on an emulated arm64 PMU, which has a cycle counter and six others. One cycle is one instruction.
passed=0 failed=0
LOOP=100000011
MANY=$(for n in 1 2 3 4 5 6 7 8 9 10 11 12 13 14; do printf 'armv8_pmuv3/inst_retired,name=i%s/u,' $n; done)cycles:u

# check NAME COMMAND...
check() {
    name=$1
    shift
    if "$@"; then passed=$((passed + 1)); else failed=$((failed + 1)) && echo "FAILED: $name" && cat notes; fi
}
# figure EVENT KEY, from out.json
figure() { awk -v name="\"$1\"," -v key="\"$2\":" '$2 == name { found = 1 } found && $1 == key { print $2 + 0; exit }' OFMT=%.6f out.json; }
# near FIGURE WANTED PERCENT
near() { awk "BEGIN { exit !($1 >= $2 * (1 - $3 / 100) && $1 <= $2 * (1 + $3 / 100)) }" || ! echo "$1 is not $2"; }
stat() { cpuperf-import stat -o out.json "$@" 2>notes; }
record() { cpuperf-import record "$@" 2>notes && cpuperf-import tally perf.data -o out.json; }

# QEMU adds the other CPU's instructions to a count, so that CPU is off for the exact ones.
switch=/sys/devices/system/cpu/cpu1/online
echo 0 >$switch
stat -e instructions:u,armv8_pmuv3/inst_retired/u,INST_RETIRED:u ./loop
for event in instructions:u armv8_pmuv3/inst_retired/u INST_RETIRED:u; do
    check "$event is exact" near "$(figure $event total)" $LOOP 0
done
echo 1 >$switch

stat -e "$MANY" sh -c './loop; ./loop; ./loop'
for event in i1 i7 i14; do
    check "$event is scaled up" near "$(figure $event total)" $((3 * LOOP)) 5
    check "$event takes turns" near "$(figure $event running)" 0.33 20
done

mkfifo /tmp/go
sh -c 'read line </tmp/go; ./loop && ./loop && touch forked' &
stat -p $! -e "$MANY" sh -c "echo >/tmp/go; while grep -qs '^State:.[^Z]' /proc/$!/status; do sleep 1; done"
check "a process with full groups can fork" test -e forked
check "its children are counted" near "$(figure i1 total)" $((2 * LOOP)) 10

perf stat -a -e instructions:D -o /dev/null cpuperf-import stat -o out.json -e "${MANY%%,armv8_pmuv3/inst_retired,name=i7*}" ./loop 2>notes
check "a group leaves out another profiler's counter" near "$(figure i1 total)" $LOOP 5

stat -a -e cycles:u,instructions:u,cpu-clock,page-faults sh -c "taskset 2 ./loop; echo 0 >$switch"
check "an offline CPU is no failure" test $? = 0
check "it is named" grep -q 'CPU 1 went offline' notes
check "its group's members keep their counts" awk "BEGIN { exit !($(figure instructions:u 1) >= $LOOP && $(figure instructions:u 1) < 2 * $LOOP) }"
echo 1 >$switch
stat -a -e instructions:u sh -c "echo 0 >$switch; echo 1 >$switch"
check "a CPU that comes back leaves the counts incomplete" test $? = 3

record -e '{cycles,instructions}:uS' -c 1000003 sh -c './loop; ./loop'
check "group reads follow children" near "$(figure instructions:u total)" $((2 * LOOP)) 5

record -e "$MANY" -c 1000003 ./loop
check "a recording's multiplexing is told" grep -q 'only part of the time' notes

record -g ./loop
check "cycles:P is sampled" near "$(figure cycles:P total)" $LOOP 15
cpuperf-import perf.data -o stacks.folded 2>notes
check "a leaf keeps its caller" grep -q '_start;caller;leaf ' stacks.folded

record --call-graph dwarf -F 500 ./loop
perf script -F ip,sym 2>notes | xargs >script
check "perf unwinds our stack dumps" grep -qE 'leaf [0-9a-f]+ caller' script

echo "$passed passed, $failed failed"
[ $failed = 0 ]
