// Writes through the standard library's atomics.
use std::sync::atomic::{AtomicI64, Ordering};

static TALLY: AtomicI64 = AtomicI64::new(0);

#[inline(never)]
fn record(value: i64) {
    TALLY.store(value, Ordering::Relaxed);
}

fn main() {
    record(4);
    record(9);
    std::process::exit(TALLY.load(Ordering::Relaxed) as i32 - 9);
}
