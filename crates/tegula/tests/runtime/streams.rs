//! What streams do while one of them is held up.

use std::sync::{Arc, Barrier};

use tegula::{DType, Device, Dim, Result, Stream, ops};
use tegula_core::{Deferred, Symbol};

/// An extent of 3, which whoever needs it gets only once the test has come to the barrier too.
struct Held(Arc<Barrier>, std::sync::Once);

impl Deferred for Held {
    fn wait(&self) -> Result<i64> {
        self.1.call_once(|| _ = self.0.wait());
        Ok(3)
    }
}

#[test]
fn a_stream_holds_up_only_its_own_work_and_what_waits_for_its_event() -> Result<()> {
    let [held, free, waiting] = [(); 3].map(|()| Stream::new(Device::Cpu).unwrap());
    let barrier = Arc::new(Barrier::new(2));
    let extent = Dim::from(Symbol::deferred(Held(Arc::clone(&barrier), std::sync::Once::new()), false));
    let late = ops::full([extent], 1, DType::I32.on(&held))?;
    let event = held.record_event();
    waiting.wait_event(&event);
    let after = waiting.record_event();

    assert_eq!(ops::full([1], 2, DType::I32.on(&free))?.to_vec::<i32>()?, [2]);
    assert!(!event.is_complete() && !after.is_complete());
    barrier.wait();
    after.synchronize()?;
    assert!(event.is_complete());
    assert_eq!(late.to_vec::<i32>()?, [1; 3]);
    Ok(())
}
