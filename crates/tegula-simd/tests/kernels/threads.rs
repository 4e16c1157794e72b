use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use tegula_simd::ThreadPool;

#[test]
fn every_chunk_is_visited_once() {
    for threads in [0, 1, 2, 5] {
        let pool = ThreadPool::new(threads);
        for len in (0..2000).map(|round| round % 67) {
            let mut data = vec![0; len];
            pool.for_each_chunk(&mut data, 3, |index, chunk| chunk.iter_mut().for_each(|x| *x += index + 1));
            assert_eq!(data, (0..len).map(|i| i / 3 + 1).collect::<Vec<_>>());
        }
    }
}

#[test]
fn sleeping_workers_wake() {
    let (pool, all_three) = (ThreadPool::new(3), Barrier::new(3));
    let leaders = AtomicUsize::new(0);
    for _ in 0..3 {
        pool.run(3, |_| _ = leaders.fetch_add(all_three.wait().is_leader().into(), Relaxed));
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(leaders.into_inner(), 3);
}

#[test]
fn nested_and_concurrent_callers_finish() {
    let (pool, calls) = (ThreadPool::new(3), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| pool.run(5, |_| pool.run(3, |_| _ = calls.fetch_add(1, Relaxed)))));
        }
    });
    assert_eq!(calls.into_inner(), 4 * 500 * 5 * 3);
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
    let pool = ThreadPool::new(3);
    let panic = catch_unwind(AssertUnwindSafe(|| pool.run(9, |task| assert!(task != 7, "seven")))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"seven"));
    let sum = AtomicUsize::new(0);
    pool.run(9, |task| _ = sum.fetch_add(task, Relaxed));
    assert_eq!(sum.into_inner(), 36);
}
