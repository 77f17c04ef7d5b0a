#!/bin/sh
# Writes orders-base.out and orders-head.out in the current folder.
set -eu
source=$(realpath "$(dirname "$0")/orders.c")
out=$PWD
mkdir -p /tmp/base /tmp/head
sed '/if (is_duplicate/d' "$source" > /tmp/base/orders.c
cp "$source" /tmp/head/orders.c
cd /tmp
for side in base head; do
    (cd $side && cc -O1 -g -o orders orders.c)
    # Leaving out the loader's work keeps the files small.
    valgrind -q --tool=callgrind --toggle-collect=main --callgrind-out-file="$out/orders-$side.out" $side/orders
done
