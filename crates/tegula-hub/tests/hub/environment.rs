//! Environment variables, each tried in a process of its own.

use std::path::Path;
use std::process::Command;

use tegula_hub::Repository;

use crate::mock::{Hub, NAME, whole};

#[test]
#[ignore = "the other tests here run it"]
fn fetch() {
    if std::env::var_os("FETCHES_FOR_A_TEST").is_some() {
        println!("{:?}", Repository::new(NAME).unwrap().file("a"));
    }
}

/// Fetches a file with only these variables set, and a new home. Gives the outcome and the requests, as text.
fn fetch_with(hub: &Hub, variables: &[(&str, &str)], prepare: impl FnOnce(&Path)) -> String {
    let home = tempfile::TempDir::new().unwrap();
    prepare(home.path());
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", "environment::fetch"]).env_clear().current_dir(&home);
    command.env("FETCHES_FOR_A_TEST", "1").env("HOME", home.path()).env("HF_ENDPOINT", &hub.address);
    let output = String::from_utf8(command.envs(variables.iter().copied()).output().unwrap().stdout).unwrap();
    let blobs = home.path().join(".cache/huggingface/hub/models--maker--model/blobs").read_dir();
    let blobs = blobs.map_or(0, Iterator::count);
    format!("{}{blobs} blobs\n{}", output.replace(home.path().to_str().unwrap(), "HOME"), hub.requests().join("\n"))
}

#[test]
fn each_variable_has_its_effect_and_its_rank() {
    let hub = Hub::new(&[("a", b"1")]);
    let save_tokens = |home: &Path| {
        std::fs::create_dir_all(home.join(".cache/huggingface")).unwrap();
        std::fs::write(home.join(".cache/huggingface/token"), "saved\n").unwrap();
        std::fs::write(home.join("moved"), "moved").unwrap();
    };
    for (variables, expected) in [
        (&[][..], "HOME/.cache/huggingface/hub/models--"),
        (&[("XDG_CACHE_HOME", "~/x")], "HOME/x/huggingface/hub/models--"),
        (&[("XDG_CACHE_HOME", "~/x"), ("HF_HOME", "$HOME/h")], "HOME/h/hub/models--"),
        (&[("HF_HOME", "~/h"), ("HUGGINGFACE_HUB_CACHE", "${HOME}/$UNSET")], "HOME/$UNSET/models--"),
        (&[("HUGGINGFACE_HUB_CACHE", "~/old"), ("HF_HUB_CACHE", "~/new")], "HOME/new/models--"),
        (&[("HF_HUB_OFFLINE", "Yes")], "downloads are off"),
        (&[("HF_HUB_OFFLINE", ""), ("TRANSFORMERS_OFFLINE", "1")], "downloads are off"),
        (&[("HF_HUB_OFFLINE", "0"), ("TRANSFORMERS_OFFLINE", "1")], "1 blobs"),
        (&[("HF_HUB_DISABLE_SYMLINKS", "1")], "0 blobs\nHEAD"),
        (&[("HF_TOKEN", "")], "Bearer saved"),
        (&[("HF_TOKEN_PATH", "~/moved")], "Bearer moved"),
        (&[("HUGGING_FACE_HUB_TOKEN", "old")], "Bearer old"),
        (&[("HUGGING_FACE_HUB_TOKEN", "old"), ("HF_TOKEN", "new")], "Bearer new"),
        (&[("HF_HUB_USER_AGENT_ORIGIN", "shop")], "; origin/shop"),
    ] {
        let outcome = fetch_with(&hub, variables, save_tokens);
        assert!(outcome.contains(expected), "{variables:?}: {outcome}");
    }
    let outcome = fetch_with(&hub, &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), ("HF_TOKEN", "new")], save_tokens);
    assert!(outcome.contains("Ok(") && !outcome.contains("Bearer"), "{outcome}");
}

#[test]
fn the_proxy_is_that_of_the_scheme() {
    let proxy = Hub::new(&[]);
    proxy.intercept(|_| Some(whole("403 No", b"")));
    // The others are malformed, so choosing one of them would fail without a request.
    let endpoint = ("HF_ENDPOINT", "http://hub.invalid");
    for variables in [
        [endpoint, ("HTTP_PROXY", &proxy.address), ("ALL_PROXY", "x://x"), ("HTTPS_PROXY", "x://x")],
        [endpoint, ("http_proxy", &proxy.address), ("HTTP_PROXY", "x://x"), ("NO_PROXY", "b.invalid, .hub.invalid")],
    ] {
        let outcome = fetch_with(&proxy, &variables, |_| ());
        assert!(outcome.contains("host: hub.invalid") || outcome.contains("CONNECT hub.invalid"), "{outcome}");
    }
    let hub = Hub::new(&[("a", b"1")]);
    assert!(fetch_with(&hub, &[("HTTP_PROXY", "x://x")], |_| ()).contains("Ok("));
}
