// An async function that is polled six times, and makes a syscall in five of them.
use std::{future::Future, pin::Pin, sync::Arc, task::*};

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
    for _ in 0..5 {
        std::os::unix::process::parent_id();
        Once(false).await;
    }
}

fn main() {
    let waker = Waker::from(Arc::new(Once(false)));
    let mut future = Box::pin(fetch());
    while future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {}
}
