#!/bin/bash
# Makes the files in this folder again. Run it here, as root, with perf, valgrind, g++, locales and libbenchmark-dev.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
work=(dd if=/dev/zero of=/dev/null bs=1G count=12 status=none)
brief=(dd if=/dev/zero of=/dev/null bs=64M count=4 status=none)
export LC_ALL=C

# One recording, which perf prints in every form and in several locales.
mkdir -p locales
perf stat record -o "$scratch/stat.data" -e task-clock,page-faults,context-switches,cycles -- "${work[@]}" 2>/dev/null
for locale in en_US.UTF-8 de_DE.UTF-8 fr_FR.UTF-8 de_CH.UTF-8 en_IN.UTF-8 ps_AF.UTF-8 cmn_TW.UTF-8 ru_RU.KOI8-R C; do
    [ $locale = C ] || localedef -i "${locale%.*}" -f "${locale#*.}" "$scratch/$locale"
    report() { LOCPATH=$scratch env LC_ALL=$locale perf stat "$@" report -i "$scratch/stat.data" 2>&1 | sed "s|'.*-- |'|"; }
    report >"locales/${locale%.*}.txt"
    case $locale in C | de_DE*)
        report -x, >"locales/${locale%.*}-comma.csv"
        report -x';' >"locales/${locale%.*}-semicolon.csv"
        report -j >"locales/${locale%.*}.json"
    esac
done
report -x' ' >locales/C-space.csv
report -x' | ' >locales/C-bars.csv
report -x: >locales/C-colon.csv

events=(-e task-clock,page-faults)
perf stat -a -A -I 20 --summary -e cpu-clock,page-faults -- "${brief[@]}" 2>per-cpu-intervals.txt
perf stat -a -A -I 20 --summary -x, -e cpu-clock,page-faults -- "${brief[@]}" 2>per-cpu-intervals.csv
perf stat -a -A -I 20 --summary -j -e cpu-clock,page-faults -- "${brief[@]}" 2>per-cpu-intervals.json
perf stat -a --per-core -e cpu-clock,page-faults,duration_time -- "${brief[@]}" 2>per-core.txt
perf stat -a -e task-clock -G / -e task-clock -G '' -- "${brief[@]}" 2>cgroup.txt
perf stat -r 3 --table "${events[@]}" -- "${brief[@]}" 2>repeated.txt
rm -f appended.txt
for _ in 1 2 3; do perf stat -o appended.txt --append "${events[@]}" -- "${brief[@]}"; done
for _ in 1 2 3; do perf stat -x, "${events[@]}" -- "${brief[@]}"; done 2>appended.csv

# Valgrind's own report of each run is kept beside its file.
cat >"$scratch/sum.c" <<'C'
static int square(int n) { return n * n; }
int total(int n) { int sum = 0; while (n) sum += square(n--); return sum; }
void _start(void) { total(1000); __asm__("mov $60, %eax; xor %edi, %edi; syscall"); }
C
here=$PWD
cd "$scratch"
gcc -static -nostdlib -o sum sum.c
for tool in cachegrind callgrind; do
    valgrind --tool=$tool --cache-sim=yes --branch-sim=yes --$tool-out-file="$here/$tool.out" ./sum 2>&1 | grep '^==' >"$here/$tool.log"
done

cat >bench.cc <<'C'
#include <benchmark/benchmark.h>
#include <cmath>
static void BM_Sum(benchmark::State& state) {
    for (auto _ : state) for (int i = 0; i < state.range(0); i++) benchmark::DoNotOptimize(i);
    state.SetComplexityN(state.range(0));
    state.counters["items"] = state.range(0);
}
BENCHMARK(BM_Sum)->Arg(64)->Arg(4096)->Unit(benchmark::kMicrosecond)->Iterations(1000)->Complexity();
static void BM_Undefined(benchmark::State& state) {
    for (auto _ : state) {}
    state.counters["ratio"] = NAN;
}
BENCHMARK(BM_Undefined)->Iterations(1);
static void BM_Fails(benchmark::State& state) { state.SkipWithError("no device"); }
BENCHMARK(BM_Fails);
static void BM_Copy(benchmark::State& state) {
    for (auto _ : state) for (int i = 0; i < state.range(0); i++) benchmark::DoNotOptimize(i);
    state.SetBytesProcessed(state.iterations() * state.range(0));
    state.counters["items"] = state.range(0);
    state.SetLabel("a label");
}
BENCHMARK(BM_Copy)->Name("BM_Copy<int, long>")->Arg(512)->Arg(40960)->Iterations(1000);
BENCHMARK_MAIN();
C
g++ -O2 -o bench bench.cc -lbenchmark -lpthread
bench() { ./bench --benchmark_format=json "$@" 2>/dev/null | grep -v '"host_name"'; }
bench --benchmark_filter=Sum --benchmark_repetitions=3 >"$here/benchmark.json"
bench --benchmark_filter='Undefined|Fails' >"$here/benchmark-failed.json"
./bench --benchmark_filter=Copy --benchmark_repetitions=3 --benchmark_out=table.json >"$here/benchmark-table.txt" 2>&1
grep -v '"host_name"' table.json >"$here/benchmark-table.json"
