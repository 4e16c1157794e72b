mod mock;

use std::fs;
use std::sync::{Arc, Mutex};

use mock::{Hub, commit};
use tegula_core::Status;
use tegula_hub::Repository;

const NAME: &str = "maker/model";

fn read(repository: &Repository, file: &str) -> Vec<u8> {
    fs::read(repository.file(file).unwrap()).unwrap()
}

fn weights() -> Vec<u8> {
    (0..200_000_u32).map(|index| (index % 251) as u8).collect()
}

#[test]
fn a_file_is_downloaded_once_into_the_layout_that_python_reads() {
    let hub = Hub::new(&[("deep/my weights", &weights())]);
    let reports = Arc::new(Mutex::new(vec![]));
    let seen = Arc::clone(&reports);
    let model = hub.model(NAME).on_progress(move |it| seen.lock().unwrap().push((it.done, it.total.unwrap())));
    let folder = hub.cache.path().join("models--maker--model");
    assert_eq!(model.file("deep/my weights").unwrap(), folder.join(format!("snapshots/{}/deep/my weights", commit(0))));
    assert_eq!(model.file("absent").unwrap_err().status(), Status::NotFound);
    assert_eq!(fs::read_to_string(folder.join("refs/main")).unwrap(), commit(0));
    let reports = reports.lock().unwrap();
    assert!(reports.len() > 2 && reports.is_sorted() && reports.ends_with(&[(200_000, 200_000)]), "{reports:?}");

    hub.state().requests.clear();
    assert_eq!(read(&hub.model(NAME), "deep/my weights"), weights());
    assert_eq!(hub.model(NAME).file("absent").unwrap_err().status(), Status::NotFound);
    assert_eq!(hub.state().requests, [""; 0]);
}

#[test]
fn offline_only_the_cache_is_read() {
    let hub = Hub::new(&[("a", b"1"), ("b", b"2")]);
    read(&hub.model(NAME), "a");
    hub.state().requests.clear();
    let model = hub.model(NAME).revision("main").offline(true);
    assert_eq!(read(&model, "a"), b"1");
    assert!(model.file("b").unwrap_err().to_string().contains("b is not in the cache"));
    assert_eq!(hub.state().requests, [""; 0]);
}

#[test]
fn files_come_from_one_commit_until_a_revision_is_asked_for() {
    let hub = Hub::new(&[("a", b"old"), ("b", b"old too")]);
    read(&hub.model(NAME), "a");
    hub.state().commits.push(vec![("a", b"new".into()), ("b", b"new too".into())]);
    assert_eq!(read(&hub.model(NAME), "b"), b"old too");
    assert_eq!(read(&hub.model(NAME).revision("main"), "a"), b"new");
    assert_eq!(read(&hub.model(NAME), "b"), b"new too");
    assert_eq!(read(&hub.model(NAME).revision(commit(0)), "a"), b"old");
}

#[test]
fn a_broken_download_is_never_seen_and_goes_on_where_it_stopped() {
    for ignores_ranges in [false, true] {
        let hub = Hub::new(&[("weights", &weights())]);
        hub.state().breaks = vec![50_000, 0, 70_000];
        assert!(hub.model(NAME).file("weights").unwrap_err().to_string().contains("broke off"));
        assert!(hub.model(NAME).offline(true).file("weights").is_err());
        hub.state().ignores_ranges = ignores_ranges;
        assert_eq!(read(&hub.model(NAME), "weights"), weights());
        let resumed_at = if ignores_ranges { "range: bytes=70000-" } else { "range: bytes=120000-" };
        assert!(hub.state().requests.last().unwrap().contains(resumed_at));
    }
}

#[test]
fn corrupted_contents_are_thrown_away_and_a_lost_blob_is_fetched_again() {
    let hub = Hub::new(&[("weights", &weights())]);
    hub.state().corrupts = true;
    assert!(hub.model(NAME).file("weights").unwrap_err().to_string().contains("thrown away"));
    hub.state().corrupts = false;
    fs::remove_file(hub.model(NAME).file("weights").unwrap().canonicalize().unwrap()).unwrap();
    assert_eq!(read(&hub.model(NAME), "weights"), weights());
}

#[test]
fn downloads_at_the_same_time_share_one_transfer() {
    let hub = Hub::new(&[("weights", &weights())]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(read(&hub.model(NAME), "weights"), weights()));
        }
    });
    assert_eq!(hub.state().requests.iter().filter(|request| request.contains("/contents/")).count(), 1);
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let hub = Hub::new(&[("a", b"1")]);
    let model = hub.model("maker/gated").token("secret\n");
    assert_eq!(read(&model, "a"), b"1");
    assert!(hub.state().requests.iter().all(|request| request.contains("secret") != request.contains("/contents/")));
    assert!(!format!("{model:?}").contains("secret"));
}

#[test]
fn an_onnx_file_is_found_with_its_external_data_under_an_old_name() {
    let files = ["onnx/model.onnx", "onnx/model.onnx_data", "onnx/model.onnx_data_1"];
    let hub = Hub::new(&files.map(|file| (file, file.as_bytes())));
    let path = hub.model("maker/renamed").onnx_file(None).unwrap();
    for file in files {
        assert_eq!(fs::read_to_string(path.with_file_name(&file["onnx/".len()..])).unwrap(), file);
    }
}

#[test]
fn each_refusal_says_which_it_is() {
    let hub = Hub::new(&[("a", b"1")]);
    for (model, file, message) in [
        (hub.model("maker/gated"), "a", "maker/gated: the model is gated"),
        (hub.model("maker/typo"), "a", "no public model of this name"),
        (hub.model("maker/busy"), "a", "503"),
        (hub.model("maker/portal"), "a", "does not answer as a Hugging Face hub"),
        (hub.model(NAME).revision("v9"), "a", "no revision \"v9\""),
        (hub.model(NAME).revision("../v9"), "a", "is not a revision"),
        (hub.model(NAME), "b", "there is no b"),
        (hub.model(NAME), "../a", "not a path within the model"),
        (hub.model(NAME), "/a", "not a path within the model"),
    ] {
        let error = model.file(file).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    for name in ["", "a/b/c", "../b", "./b", "/b", "a b/c", "a--b/c"] {
        assert!(Repository::new(name).is_err(), "{name}");
    }
}
