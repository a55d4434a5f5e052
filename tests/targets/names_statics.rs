// Rust statics.
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

mod stats {
    pub static HITS: super::AtomicI32 = super::AtomicI32::new(-3);
    pub static READY: super::AtomicBool = super::AtomicBool::new(true);
    pub static mut PAIR: (u8, u64) = (1, 2);
}

extern "C" {
    fn raise(signal: i32) -> i32;
}

fn main() {
    println!("names_statics::stats::HITS\t{}\t4", &stats::HITS as *const _ as usize);
    println!("READY\t{}\t1", &stats::READY as *const _ as usize);
    unsafe {
        println!("stats::PAIR.1\t{}\t8", std::ptr::addr_of!(stats::PAIR.1) as usize);
        raise(5);
    }
    stats::HITS.fetch_add(1, Ordering::SeqCst);
}
