// A generic function, an inherent method and a trait method.
extern "C" {
    fn getppid() -> i32;
}

mod shop {
    pub struct Cart(pub u32);
    pub trait Pay {
        fn pay(&self);
    }

    fn inside(times: usize) {
        (0..times).for_each(|_| unsafe { drop(super::getppid()) });
    }

    #[inline(never)]
    pub fn wrap<T>(_value: T) {
        inside(std::mem::size_of::<T>())
    }

    impl Cart {
        #[inline(never)]
        pub fn add(&self, name: &str) {
            inside(std::hint::black_box(name).len())
        }
    }

    impl Pay for Cart {
        #[inline(never)]
        fn pay(&self) {
            inside(self.0 as usize)
        }
    }
}

fn main() {
    use shop::Pay;
    shop::wrap(1u8);
    shop::wrap(1u16);
    let cart = std::hint::black_box(shop::Cart(5));
    cart.add(std::hint::black_box("tea"));
    cart.pay();
}
