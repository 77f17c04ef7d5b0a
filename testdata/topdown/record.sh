#!/bin/sh
# Runs a real perf on simulated CPUs. CPUPERF_SHARED names the reference folder that has the simulator.
set -eu
cd "$(dirname "$0")"
simulate() { output=$1 model=$2 seed=$3; shift 3; "$CPUPERF_SHARED/tools/mock-stat" "$model" --seed "$seed" -- "$@" >"$output"; }

simulate memory-bound.txt sapphirerapids 41 --metric-no-threshold -M TopdownL1,TopdownL2,tma_memory_bound_group
simulate three-phases.csv sapphirerapids 42 -x, -I 100 -M TopdownL1,TopdownL2
simulate skylake.json skylakex 43 -j -M TopdownL1,TopdownL2
simulate ice-lake-memory.json icelakex 45 -j --metric-no-threshold -M tma_memory_bound_group
simulate hybrid.json alderlake 46 -j -M TopdownL1,TopdownL2
simulate zen4.json zen4 47 -j -M PipelineL1
simulate zen5.json zen5 48 -j -M PipelineL1,PipelineL2
for form in txt: csv:-x, json:-j; do
    # shellcheck disable=SC2086
    simulate "default.${form%:*}" alderlake 49 ${form#*:}
    # shellcheck disable=SC2086
    simulate "table.${form%:*}" icelakex 50 ${form#*:} --topdown -a -A -I 1500
done
