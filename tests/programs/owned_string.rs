// A String by value and by reference, and a static.
static GREETING: &str = "hello";

#[inline(never)]
fn target(owned: String, borrowed: &String, id: u32) {
    println!("{owned} {borrowed} {id} {}", std::hint::black_box(&GREETING));
}

fn main() {
    target("tea".into(), &"milk".into(), 42);
}
