//! The programs that the docs and examples of version 0.2 show. They must go on compiling, so never edit them.
#![allow(dead_code, reason = "most of them are only compiled")]

mod convert;
mod count_in_a_benchmark;
mod front_page;
mod generate_event_tables;
