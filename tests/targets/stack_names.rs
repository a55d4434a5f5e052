// Stops under an inlined method and a function of a module.
mod shop {
    pub struct Store(pub u64);

    impl Store {
        #[inline(always)]
        fn add(&mut self) {
            unsafe { std::arch::asm!("int3") }; // @add
            self.0 += 1;
        }
    }

    #[inline(never)]
    pub fn open(store: &mut Store) {
        store.add();
    }
}

fn main() {
    let mut store = shop::Store(0);
    shop::open(&mut store);
    std::hint::black_box(store.0);
}
