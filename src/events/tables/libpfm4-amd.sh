#!/bin/sh
# Prints libpfm4's names and codes for AMD's Zen cores, as rows of a table. It needs libpfm4-dev.
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cc "$(dirname "$0")/../../../testdata/events/libpfm4.c" -o "$folder/libpfm4" -lpfm
for pmu in fam17h_zen1 fam17h_zen2 fam19h_zen3 fam19h_zen4; do
    LIBPFM_FORCE_PMU=amd64_$pmu "$folder/libpfm4" | tr : . | while read -r name _ config _; do
        terms=$(printf 'event=%#x,umask=%#x' $((config & 0xff | config >> 24 & 0xf00)) $((config >> 8 & 0xff)))
        printf 'amd%s\t%s\tcpu\t%s\n' "${pmu#*_}" "$name" "${terms%,umask=0}"
    done
done
