// An async function, an async block and a plain closure. Each future is polled twice, with a syscall in each poll.
use std::{future::Future, os::unix::process::parent_id, pin::Pin, sync::Arc, task::*};

struct Once(bool);

impl Future for Once {
    type Output = ();
    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        if std::mem::replace(&mut self.0, true) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Wake for Once {
    fn wake(self: Arc<Self>) {}
}

async fn fetch() {
    parent_id();
    Once(false).await;
    parent_id();
}

fn boxed() -> Pin<Box<dyn Future<Output = ()>>> {
    Box::pin(async {
        parent_id();
        Once(false).await;
        parent_id();
    })
}

fn plain() {
    let (once, twice) = (|| parent_id(), || parent_id() + parent_id());
    once();
    twice();
}

mod elsewhere {
    impl super::Once {
        pub fn method() -> u32 { super::parent_id() }
    }
}

fn finish(mut future: Pin<Box<dyn Future<Output = ()>>>) {
    let waker = Waker::from(Arc::new(Once(false)));
    while future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {}
}

fn main() {
    finish(Box::pin(fetch()));
    finish(boxed());
    plain();
    Once::method();
}
