//! Gives the compiler generic code to optimise while the benchmark records it.

use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};

macro_rules! exercise {
    ($($name:ident: $key:ty),*) => {$(
        pub fn $name(keys: Vec<$key>) -> String {
            let ordered: BTreeMap<_, _> = keys.iter().cloned().zip(0..).collect();
            let hashed: HashMap<_, _> = ordered.into_iter().collect();
            let mut queue: VecDeque<(_, u64)> = hashed.into_iter().collect::<BinaryHeap<_>>().into_iter().collect();
            queue.make_contiguous().sort();
            format!("{queue:?}")
        }
    )*};
}

exercise!(numbers: u64, texts: String, pairs: (u8, i32), lists: Vec<u16>);
