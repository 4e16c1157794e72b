//! A hub on loopback, which answers as the real one does.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use tegula_hub::Repository;
use tempfile::TempDir;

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
}

pub struct Hub {
    state: Arc<Mutex<State>>,
    address: String,
    pub cache: TempDir,
}

pub fn commit(number: usize) -> String {
    format!("{number:040}")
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

    pub fn model(&self, name: &str) -> Repository {
        Repository::new(name).unwrap().endpoint(&self.address).cache(self.cache.path()).token("").offline(false)
    }
}

fn serve(mut client: TcpStream, port: u16, state: &Mutex<State>) {
    let lines: Vec<_> =
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (request, mut state) = (lines.join("\n"), state.lock().unwrap());
    state.requests.push(request.clone());
    let (head, body) = answer(&request, port, &mut state);
    let _ = client.write_all(&[format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n").as_bytes(), &body].concat());
}

fn answer(request: &str, port: u16, state: &mut State) -> (String, Vec<u8>) {
    let empty = |head: String| (format!("{head}\r\ncontent-length: 0"), vec![]);
    let refusal = |status: u16, code: &str| empty(format!("{status} No\r\nx-error-code: {code}"));
    let path = request.split(' ').nth(1).unwrap();
    let [_, owner, name, route, revision, file] = path.splitn(6, '/').collect::<Vec<_>>()[..] else { panic!("{path}") };
    match name {
        "model" => {}
        "gated" if request.contains("Bearer secret") => {}
        "gated" => return refusal(401, "GatedRepo"),
        "renamed" => return empty(format!("307 Moved\r\nlocation: {}", path.replace("renamed", "model"))),
        "busy" => return empty("503 Busy".into()),
        "portal" => return empty("200 OK".into()),
        _ => return empty("401 No".into()),
    }
    let mut numbers = (0..state.commits.len()).rev();
    let Some(number) = numbers.find(|&number| revision == "main" || revision == commit(number)) else {
        return refusal(404, "RevisionNotFound");
    };
    let Some((_, bytes)) = state.commits[number].iter().find(|(name, _)| name.replace(' ', "%20") == file) else {
        return refusal(404, "EntryNotFound");
    };
    if route == "resolve" {
        let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
        let hash: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        // This server again, but under another name, as a content network would be.
        let location = format!("http://localhost:{port}/{owner}/model/contents/{revision}/{file}");
        return empty(format!(
            "302 Found\r\nlocation: {location}\r\nx-repo-commit: {}\r\nx-linked-etag: \"{hash}\"\r\nx-linked-size: {}",
            commit(number),
            bytes.len()
        ));
    }
    let range = request.lines().find_map(|line| line.strip_prefix("range: bytes=")).filter(|_| !state.ignores_ranges);
    let start = range.map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
    let mut body: Vec<u8> = bytes[start..].iter().map(|byte| byte ^ u8::from(state.corrupts)).collect();
    let head = format!("{} OK\r\ncontent-length: {}", if start > 0 { 206 } else { 200 }, body.len());
    if !state.breaks.is_empty() {
        body.truncate(state.breaks.remove(0));
    }
    (head, body)
}
