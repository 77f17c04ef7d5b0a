//! Spends time in a function and in a generic method.

use std::hint::black_box;

struct Divider<T>(T);

impl<T: Copy + Into<u64>> Divider<T> {
    #[inline(never)]
    fn run(&self) -> u64 {
        (1..15_000_000).fold(self.0.into(), |state, turn| black_box(!state / turn))
    }
}

#[inline(never)]
fn multiply() -> u64 {
    (0..240_000_000).fold(1u64, |state, _| black_box(state.wrapping_mul(3) + 1))
}

fn main() {
    black_box((multiply(), Divider(black_box(7u32)).run()));
}
