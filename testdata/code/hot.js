// Spends nearly all its time on line 6.
function hot(numbers, x) {
    for (let i = 0; i < numbers.length; i++) {
        x = x | 1;
        // Each division waits for the one before.
        x = (((((((x + 99991) % numbers[i]) + 99989) % numbers[i]) + 99971) % numbers[i]) + 7) | 0;
    }
    return x;
}
const numbers = new Int32Array(1000).map((_, i) => i + 3);
for (let round = 0; round < 20000; round++) hot(numbers, round);
