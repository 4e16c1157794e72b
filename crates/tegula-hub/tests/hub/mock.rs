//! A hub on loopback, which answers as the real one does unless a test steps in.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use tegula_hub::Repository;
use tempfile::TempDir;

pub const NAME: &str = "maker/model";

/// A status with any headers after it, and a body.
pub type Answer = (String, Vec<u8>);
type Hook = Box<dyn FnMut(&str) -> Option<Answer> + Send>;

#[derive(Default)]
pub struct State {
    /// The files of each commit. `main` is the last.
    pub commits: Vec<Vec<(&'static str, Vec<u8>)>>,
    /// Each request's first line, then its headers.
    pub requests: Vec<String>,
    /// For each download in turn, after how many bytes it breaks off.
    pub breaks: Vec<usize>,
    pub corrupts: bool,
    pub ignores_ranges: bool,
    /// Whether a 404 comes with no reason, as from some mirrors.
    pub is_terse: bool,
    hook: Option<Hook>,
}

pub struct Hub {
    state: Arc<Mutex<State>>,
    pub address: String,
    pub cache: TempDir,
}

pub fn commit(number: usize) -> String {
    format!("{number:040}")
}

pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn whole(head: &str, body: &[u8]) -> Answer {
    (format!("{head}\r\ncontent-length: {}", body.len()), body.to_vec())
}

pub fn empty(head: &str) -> Answer {
    whole(head, b"")
}

/// How the hub describes a large file that lies at `location`.
pub fn stored(location: &str, number: usize, bytes: &[u8]) -> Answer {
    let linked = format!("x-linked-etag: \"{}\"\r\nx-linked-size: {}", sha256(bytes), bytes.len());
    empty(&format!("302 Found\r\nlocation: {location}\r\nx-repo-commit: {}\r\n{linked}", commit(number)))
}

impl Hub {
    pub fn new(files: &[(&'static str, &[u8])]) -> Hub {
        let commits = vec![files.iter().map(|(name, bytes)| (*name, bytes.to_vec())).collect()];
        let state = Arc::new(Mutex::new(State { commits, ..Default::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, shared) = (listener.local_addr().unwrap().port(), Arc::clone(&state));
        std::thread::spawn(move || listener.incoming().for_each(|client| serve(client.unwrap(), port, &shared)));
        Hub { state, address: format!("http://127.0.0.1:{port}"), cache: TempDir::new().unwrap() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Lets `hook` answer each request first.
    pub fn intercept(&self, hook: impl FnMut(&str) -> Option<Answer> + Send + 'static) {
        self.state().hook = Some(Box::new(hook));
    }

    /// Gives these answers in turn to the requests that contain `pattern`, and then the usual ones.
    pub fn script(&self, pattern: &'static str, answers: impl IntoIterator<Item = Answer>) {
        let mut answers = Vec::from_iter(answers).into_iter();
        self.intercept(move |request| request.contains(pattern).then(|| answers.next()).flatten());
    }

    /// The requests since this was last called.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state().requests)
    }

    pub fn named(&self, name: &str) -> Repository {
        Repository::new(name).unwrap().endpoint(&self.address).cache(self.cache.path()).token("").offline(false)
    }

    pub fn model(&self) -> Repository {
        self.named(NAME)
    }

    /// A path in the model's folder in the cache, with `COMMIT` for the first commit.
    pub fn path(&self, path: &str) -> PathBuf {
        self.cache.path().join("models--maker--model").join(path.replace("COMMIT", &commit(0)))
    }

    /// Writes to the cache, as another program would have.
    pub fn plant(&self, path: &str, contents: &[u8]) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), contents).unwrap();
    }
}

fn serve(mut client: TcpStream, port: u16, state: &Mutex<State>) {
    let lines: Vec<_> =
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (request, mut state) = (lines.join("\n"), state.lock().unwrap());
    state.requests.push(request.clone());
    let hooked = state.hook.as_mut().and_then(|hook| hook(&request));
    let (head, body) = hooked.unwrap_or_else(|| answer(&request, port, &mut state));
    let body = if request.starts_with("HEAD") { &[] } else { &body[..] };
    drop(state);
    let _ = client.write_all(&[format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n").as_bytes(), body].concat());
}

fn answer(request: &str, port: u16, state: &mut State) -> Answer {
    let refusal = |status: u16, code: &str| empty(&format!("{status} No\r\nx-error-code: {code}"));
    let path = request.split(' ').nth(1).unwrap();
    let mut parts = path.trim_start_matches("/api/models").split('?').next().unwrap().splitn(6, '/').skip(1);
    let [owner, name, route, revision, file] = [(); 5].map(|()| parts.next().unwrap_or_default());
    match name {
        "model" => {}
        "gated" if request.contains("Bearer secret") => {}
        "gated" => return refusal(401, "GatedRepo"),
        "renamed" => return empty(&format!("307 Moved\r\nlocation: {}", path.replace("renamed", "model"))),
        _ => return empty("401 No"),
    }
    let mut numbers = (0..state.commits.len()).rev();
    let Some(number) = numbers.find(|&it| ["main", "refs%2Fpr%2F1", &commit(it)].contains(&revision)) else {
        return refusal(404, "RevisionNotFound");
    };
    let files = &state.commits[number];
    match (route, files.iter().find(|(name, _)| name.replace(' ', "%20").replace('#', "%23") == file)) {
        ("revision", _) => whole("200 OK", json!({"sha": commit(number)}).to_string().as_bytes()),
        ("tree", _) => {
            // One file on each page.
            let page = path.split_once("cursor=").map_or(0, |(_, page)| page.parse().unwrap());
            let (name, bytes) = &files[page];
            let entries =
                json!([{"type": "file", "path": name, "size": bytes.len(), "oid": "1"}, {"type": "directory"}]);
            let next = format!("\r\nlink: <?cursor={}>; rel=\"next\"", page + 1);
            whole(&format!("200 OK{}", if page + 1 < files.len() { &next } else { "" }), entries.to_string().as_bytes())
        }
        (_, None) if state.is_terse => empty("404 No"),
        (_, None) => refusal(404, &format!("EntryNotFound\r\nx-repo-commit: {}", commit(number))),
        // This server again, but under another name, as a content network would be.
        ("resolve", Some((_, bytes))) => {
            stored(&format!("http://localhost:{port}/{owner}/model/contents/{revision}/{file}"), number, bytes)
        }
        (_, Some((_, bytes))) => {
            let range = request.lines().find_map(|line| line.strip_prefix("range: bytes="));
            let start =
                range.filter(|_| !state.ignores_ranges).map_or(0, |it| it.trim_end_matches('-').parse().unwrap());
            let body: Vec<u8> = bytes[start..].iter().map(|byte| byte ^ u8::from(state.corrupts)).collect();
            let partial = format!("206 Part\r\ncontent-range: bytes {start}-{}/{}", bytes.len() - 1, bytes.len());
            let (head, mut body) = whole(if start > 0 { &partial } else { "200 OK" }, &body);
            if !state.breaks.is_empty() {
                body.truncate(state.breaks.remove(0));
            }
            (head, body)
        }
    }
}
