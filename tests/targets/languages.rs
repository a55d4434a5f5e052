// Rust's collections, pointers and enums. It prints where things are as names.h does.
use std::{cell::RefCell, collections::VecDeque, hint::black_box, rc::Rc, sync::Arc, sync::Mutex};

#[allow(dead_code)]
enum Shape {
    Empty,
    Circle(u32),
    Square { side: u16, filled: bool },
}

struct Account {
    balance: i64,
    owner: String,
}

impl Drop for Account {
    fn drop(&mut self) {
        black_box(self);
    }
}

static mut LIMIT: Option<u32> = None;

extern "C" {
    fn raise(signal: i32) -> i32;
}

fn place<T: ?Sized>(spec: &str, object: &T) {
    let address = object as *const T as *const u8 as usize;
    println!("{}\t{}\t{}", spec, address, std::mem::size_of_val(object));
}

#[inline(never)]
fn inspect(part: &[u32], whole: &Vec<u32>, label: &str) {
    place("inspect::part[1]", &part[1]);
    place("*inspect::part", part);
    place("inspect::whole[2]", &whole[2]);
    unsafe { raise(5) };
    black_box((part, whole, label));
}

fn main() {
    let prices: Vec<u32> = vec![3, 4, 5];
    let mut ring: VecDeque<u64> = VecDeque::with_capacity(4);
    ring.push_back(2);
    ring.push_front(1);
    let account = Rc::new(RefCell::new(Account { balance: 7, owner: "ann".to_string() }));
    let (copy, weak) = (account.clone(), Rc::downgrade(&account));
    let locked = Arc::new(Mutex::new((1u8, 2i32)));
    let shapes = [Shape::Empty, Shape::Circle(2), Shape::Square { side: 3, filled: true }];
    let boxed = Some(Box::new(9u16));
    unsafe { LIMIT = Some(5) };
    place("main::prices[1]", &prices[1]);
    place("main::prices[1..3]", &prices[1..3]);
    place("main::ring[0]", &ring[0]);
    place("main::ring[1]", &ring[1]);
    place("*main::account", &*account);
    place("main::account.borrow().balance", &account.borrow().balance);
    place("main::account.owner[1]", &account.borrow().owner.as_bytes()[1]);
    place("main::locked.lock().unwrap().1", &locked.lock().unwrap().1);
    place("*main::boxed.unwrap()", &**boxed.as_ref().unwrap());
    if let Shape::Square { side, .. } = &shapes[2] {
        place("main::shapes[2].side", side);
    }
    inspect(&prices[1..], &prices, "label");
    black_box((&ring, &copy, &weak, &locked, &shapes, &boxed));
}
