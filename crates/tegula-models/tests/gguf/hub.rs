//! GGUF files by a name on the hub.

#[allow(dead_code)]
#[path = "../../../tegula-hub/tests/hub/mock.rs"]
mod mock;

use tegula_models::{Embedder, LoadOptions, Source};

use self::mock::{Hub, commit, empty};
use crate::assert_fails;
use crate::choice::{mark, marked};
use crate::tiny::Tiny;

/// Each file is marked with 100 and its place in the list.
fn hub(files: &[&'static str]) -> Hub {
    let contents = Vec::from_iter((100..).take(files.len()).map(|mark| marked(mark).bytes()));
    Hub::new(&Vec::from_iter(files.iter().copied().zip(contents.iter().map(Vec::as_slice))))
}

fn tagged(hub: &Hub, tag: &str) -> tegula_hub::Repository {
    hub.named(&format!("maker/model:{tag}"))
}

/// The files whose contents were asked for since this was last called.
fn downloads(hub: &Hub) -> Vec<String> {
    let paths =
        hub.requests().into_iter().filter_map(|it| Some(it.split_once("/contents/")?.1.split(' ').next()?.to_owned()));
    paths.map(|path| path.split_once('/').unwrap().1.to_owned()).collect()
}

#[test]
fn a_tag_chooses_one_file() {
    let hub =
        hub(&["m-BF16.gguf", "mmproj-F16.gguf", "m.f16.gguf", "m-Q4_K_M.gguf", "m-Q4_K.gguf", "m-UD-Q4_K_XL.gguf"]);
    assert_eq!(mark(tagged(&hub, "F16")).unwrap(), 102);
    assert_eq!(downloads(&hub), ["m.f16.gguf"]);
    for (tag, expected) in [("q4_k_m", 103), ("Q4_K", 104), ("UD-Q4_K_XL", 105), ("Q4_K_XL", 105), ("m-BF16.gguf", 100)]
    {
        assert_eq!(mark(tagged(&hub, tag)).unwrap(), expected, "{tag}");
    }
    assert_eq!(mark(Source::from(hub.model()).file("m-Q4_K.gguf")).unwrap(), 104);
    for tag in ["Q5_K_M", "mmproj-F16.gguf"] {
        assert_fails(mark(tagged(&hub, tag)), "the tags are BF16, F16, Q4_K, Q4_K_M, Q4_K_XL");
    }
    assert_fails(mark(Source::from(tagged(&hub, "F16")).file("m-Q4_K.gguf")), "a tag chooses the file");
    assert_fails(tagged(&hub, "F16").onnx_file(None), "a tag chooses a GGUF file");
}

#[test]
fn without_a_tag_it_is_the_usual_one() {
    assert_eq!(mark(hub(&["m-F16.gguf", "m-Q8_0.gguf", "m-Q4_K_M.gguf"]).model()).unwrap(), 102);
    assert_eq!(mark(hub(&["config.json", "m-F16.gguf", "m-Q8_0.gguf"]).model()).unwrap(), 102);
    assert_eq!(mark(hub(&["imatrix.gguf", "m-Q6_K.gguf", "m-Q2_K.gguf", "README.md"]).model()).unwrap(), 102);
    assert_fails(mark(hub(&["README.md"]).model()), "there is no config.json");
}

#[test]
fn safetensors_come_first_unless_there_is_a_tag() {
    let (tiny, hub) = (Tiny::new("llama"), hub(&["m-Q8_0.gguf"]));
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        hub.state().commits[0].push((file, std::fs::read(tiny.path().join(file)).unwrap()));
    }
    assert_eq!(mark(hub.model()).unwrap(), 640);
    assert!(hub.requests().iter().all(|request| !request.contains("/api/")));
    assert_eq!(mark(hub.model()).unwrap(), 640);
    assert_eq!(hub.requests(), [""; 0]);
    assert_eq!(mark(tagged(&hub, "Q8_0")).unwrap(), 100);
}

#[test]
fn all_parts_of_a_split_model_are_fetched() {
    let (hub, parts) = (hub(&["m-Q2_K.gguf"]), marked(200).split(2));
    let names = ["Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"];
    hub.state().commits[0].extend(names.into_iter().zip(parts.iter().map(|part| part.bytes())));
    assert_eq!(mark(tagged(&hub, "Q8_0")).unwrap(), 200);
    assert_eq!(downloads(&hub), names);
}

#[test]
fn a_cached_model_needs_no_hub() {
    let hub = hub(&["config.json", "m-Q4_K_M.gguf", "m-Q8_0.gguf"]);
    assert_fails(mark(tagged(&hub, "Q4_K_M").offline(true)), "not in the cache");
    assert_eq!(mark(tagged(&hub, "Q4_K_M")).unwrap(), 101);
    hub.requests();
    for offline in [false, true] {
        assert_eq!([tagged(&hub, "q4_k_m"), hub.model()].map(|it| mark(it.offline(offline)).unwrap()), [101, 101]);
    }
    assert_fails(mark(tagged(&hub, "Q8_0").offline(true)), "m-Q8_0.gguf is not in the cache");
    assert_eq!(hub.requests(), [""; 0]);

    // A revision looks for a newer commit, if the hub answers.
    hub.state().commits.push(vec![("m-Q4_K_M.gguf", marked(200).bytes())]);
    assert_eq!(mark(tagged(&hub, "Q4_K_M")).unwrap(), 101);
    assert_eq!(mark(tagged(&hub, "Q4_K_M").revision("main")).unwrap(), 200);
    assert_fails(mark(tagged(&hub, "Q4_K_M").revision("next")), "no such revision");
    hub.intercept(|_| Some(empty("503 Busy")));
    assert_eq!(mark(tagged(&hub, "Q4_K_M").revision("main")).unwrap(), 200);
}

#[test]
fn a_file_that_another_program_cached_is_found() {
    let hub = hub(&["m-F16.gguf"]);
    hub.plant("refs/main", commit(0).as_bytes());
    hub.plant("snapshots/COMMIT/Q8_0/m.gguf", &marked(200).bytes());
    hub.intercept(|_| Some(empty("503 Busy")));
    for offline in [false, true] {
        assert_eq!([tagged(&hub, "Q8_0"), hub.model()].map(|it| mark(it.offline(offline)).unwrap()), [200, 200]);
    }
    hub.intercept(|_| None);
    assert_eq!(mark(tagged(&hub, "F16")).unwrap(), 100);
}

#[test]
fn nothing_is_downloaded_for_a_task_that_cannot_use_it() {
    let hub = hub(&["m-Q8_0.gguf"]);
    for repository in [hub.model(), tagged(&hub, "Q8_0")] {
        assert_fails(Embedder::load(repository, &LoadOptions::default()), "read only for generating");
    }
    assert_eq!(downloads(&hub), [""; 0]);
}
