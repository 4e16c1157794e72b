//! Downloads that break, meet others, or are interrupted.

use std::cell::Cell;
use std::fs;
use std::net::TcpListener;

use tegula_core::Status;

use crate::mock::{Hub, empty, sha256, whole};
use crate::{assert_fails, read, weights};

fn blobs(hub: &Hub) -> Vec<String> {
    fs::read_dir(hub.path("blobs")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_broken_download_is_never_seen_and_goes_on_where_it_stopped() {
    for ignores_ranges in [false, true] {
        let hub = Hub::new(&[("weights", &weights())]);
        hub.state().breaks = vec![50_000, 70_000];
        hub.script("range: ", [empty("451 No")]);
        assert_fails(hub.model().file("weights"), "451");
        assert!(hub.model().offline(true).file("weights").is_err());
        hub.state().ignores_ranges = ignores_ranges;
        assert_eq!(read(&hub.model(), "weights"), weights());
        let resumed_at = if ignores_ranges { "range: bytes=70000-" } else { "range: bytes=120000-" };
        assert!(hub.requests().last().unwrap().contains(resumed_at));
        assert_eq!(blobs(&hub), [sha256(&weights())]);
    }
}

#[test]
fn another_range_than_was_asked_for_is_not_appended() {
    let part = |start: usize| whole(&format!("206 Part\r\ncontent-range: bytes {start}-5/6"), &b"abcdef"[start..]);
    for answer in [part(0), part(1), part(4), whole("206 Part", b"abc"), empty("416 No")] {
        // With a tag that is no checksum, nothing else would notice.
        let (hub, head) = (Hub::new(&[]), "200 OK\r\nx-repo-commit: c\r\netag: t");
        let (all, broken) = (whole(head, b"abcdef"), (format!("{head}\r\ncontent-length: 6"), b"abc".to_vec()));
        hub.script("", [all.clone(), broken, answer, all]);
        assert_eq!(read(&hub.model(), "a"), b"abcdef");
    }
}

#[test]
fn corrupted_contents_are_thrown_away() {
    let hub = Hub::new(&[("weights", &weights())]);
    hub.state().corrupts = true;
    assert_fails(hub.model().file("weights"), "thrown away");
    hub.script("/contents/", [whole("200 OK", b"<html>")]);
    assert_fails(hub.model().file("weights"), "thrown away");
    assert_eq!(blobs(&hub), [""; 0]);
}

#[test]
fn a_damaged_leftover_is_not_built_on() {
    let hub = Hub::new(&[("weights", &weights())]);
    hub.plant(&format!("blobs/{}.incomplete", sha256(&weights())), b"damage");
    assert_eq!(read(&hub.model(), "weights"), weights());
    assert_eq!(blobs(&hub).len(), 1);
}

#[test]
fn downloads_at_the_same_time_share_one_transfer() {
    let hub = Hub::new(&[("weights", &weights())]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(read(&hub.model(), "weights"), weights()));
        }
    });
    assert_eq!(hub.requests().iter().filter(|request| request.contains("/contents/")).count(), 1);
}

#[cfg(unix)]
#[test]
fn downloads_do_not_spoil_each_other_where_locks_do_nothing() {
    for other_fails in [false, true] {
        let hub = Hub::new(&[("weights", &weights())]);
        hub.script("range: ", other_fails.then(|| empty("451 No")));
        let (other, locks, once) = (hub.model(), hub.path("../.locks"), std::sync::Once::new());
        let meddle = move || {
            fs::remove_dir_all(&locks).unwrap();
            assert_eq!(other.file("weights").is_err(), other_fails);
        };
        let model = hub.model().on_progress(move |it| {
            if it.done > 0 {
                once.call_once(&meddle);
            }
        });
        assert_eq!(read(&model, "weights"), weights());
    }
}

#[test]
fn an_interrupt_ends_every_kind_of_wait() {
    thread_local!(static IS_RAISED: Cell<fn() -> bool> = const { Cell::new(|| false) });
    thread_local!(static LOOKS: Cell<u32> = const { Cell::new(0) });
    tegula_graph::IS_INTERRUPTED.get_or_init(|| || IS_RAISED.get()());
    IS_RAISED.set(|| LOOKS.replace(LOOKS.get() + 1) > 10);

    let (busy, locked) = (Hub::new(&[]), Hub::new(&[("a", b"1")]));
    busy.intercept(|_| Some(empty("429 Busy\r\nretry-after: 500")));
    let lock = format!("../.locks/models--maker--model/{}.lock", sha256(b"1"));
    locked.plant(&lock, b"");
    let lock = fs::File::open(locked.path(&lock)).unwrap();
    lock.lock().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for model in
        [busy.model(), locked.model(), busy.model().endpoint(format!("http://{}", silent.local_addr().unwrap()))]
    {
        LOOKS.set(0);
        assert_eq!(model.file("a").unwrap_err().status(), Status::Interrupted);
    }
}
