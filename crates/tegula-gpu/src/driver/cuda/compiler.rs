//! NVRTC, and a cache on disk of what it has compiled.

use std::ffi::{CStr, CString, c_char, c_int};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::{fmt, fs};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use tegula_core::{Result, bail, ensure, error};

use super::libraries::{Wanted, functions};

const NVRTC: Wanted = Wanted { title: "NVRTC", stem: "nvrtc", windows_suffix: "0_0", package: "nvidia-cuda-nvrtc" };
/// Without `--fmad=false`, the optimiser would choose when to fuse `a * b + c`, and results would differ from the
/// CPU's.
const OPTIONS: [&CStr; 2] = [c"--std=c++17", c"--fmad=false"];

functions! {
    struct Nvrtc {
        nvrtcVersion(*mut c_int, *mut c_int) -> nvrtcResult;
        nvrtcGetNumSupportedArchs(*mut c_int) -> nvrtcResult;
        nvrtcGetSupportedArchs(*mut c_int) -> nvrtcResult;
        nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, c_int, Strings, Strings) -> nvrtcResult;
        nvrtcDestroyProgram(*mut nvrtcProgram) -> nvrtcResult;
        nvrtcCompileProgram(nvrtcProgram, c_int, Strings) -> nvrtcResult;
        nvrtcGetProgramLogSize(nvrtcProgram, *mut usize) -> nvrtcResult;
        nvrtcGetProgramLog(nvrtcProgram, *mut c_char) -> nvrtcResult;
        nvrtcGetCUBINSize(nvrtcProgram, *mut usize) -> nvrtcResult;
        nvrtcGetCUBIN(nvrtcProgram, *mut c_char) -> nvrtcResult;
        nvrtcGetPTXSize(nvrtcProgram, *mut usize) -> nvrtcResult;
        nvrtcGetPTX(nvrtcProgram, *mut c_char) -> nvrtcResult;
    }
}

type Strings = *const *const c_char;

pub struct Compiler {
    nvrtc: Nvrtc,
    version: (c_int, c_int),
    /// The newest compute capability that both NVRTC and the GPU know.
    architecture: c_int,
    /// Whether that is the GPU's own. If not, NVRTC emits PTX, which the driver compiles.
    makes_machine_code: bool,
    cache: Option<PathBuf>,
}

fn check(result: nvrtcResult) -> Result<()> {
    ensure!(result == nvrtcResult::NVRTC_SUCCESS, Unavailable, "NVRTC failed: {result:?}");
    Ok(())
}

impl Compiler {
    /// For a compute capability such as 90, and a driver for CUDA `newest`.
    pub fn new(capability: c_int, newest: c_int) -> Result<Self> {
        NVRTC.load(newest, |library| Self::with(Nvrtc::new(library)?, capability))
    }

    fn with(nvrtc: Nvrtc, capability: c_int) -> Result<Self> {
        let (mut version, mut count) = ((0, 0), 0);
        // SAFETY: the pointers are to locals.
        check(unsafe { (nvrtc.nvrtcVersion)(&mut version.0, &mut version.1) })?;
        // SAFETY: the pointer is to a local.
        check(unsafe { (nvrtc.nvrtcGetNumSupportedArchs)(&mut count) })?;
        let mut known = vec![0; count as usize];
        // SAFETY: there is room for as many as it said.
        check(unsafe { (nvrtc.nvrtcGetSupportedArchs)(known.as_mut_ptr()) })?;
        let Some(architecture) = known.into_iter().filter(|&known| known <= capability).max() else {
            bail!(Unavailable, "a GPU as old as sm_{capability} needs an older NVRTC, such as that of CUDA 12")
        };
        let cache = std::env::var_os("TEGULA_KERNEL_CACHE").map(PathBuf::from);
        let cache =
            cache.or_else(|| Some(dirs::cache_dir()?.join("tegula/kernels"))).filter(|path| path != Path::new(""));
        Ok(Self { nvrtc, version, architecture, makes_machine_code: architecture == capability, cache })
    }

    /// The compute capability whose instructions kernels may use.
    pub fn architecture(&self) -> c_int {
        self.architecture
    }

    fn target(&self) -> String {
        format!("{}_{}", if self.makes_machine_code { "sm" } else { "compute" }, self.architecture)
    }

    /// Compiles to a cubin or PTX image. If the cache cannot be read or written, that only costs time.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let key = format!("{self} {OPTIONS:?}\n{source}");
        let path = self.cache.as_ref().map(|folder| folder.join(format!("{:016x}", hash(key.as_bytes()))));
        if let Some(image) = path.as_ref().and_then(|path| cached(&fs::read(path).ok()?, &key)) {
            return Ok(image);
        }
        let image = self.run(source)?;
        if let Some((folder, path)) = self.cache.as_ref().zip(path) {
            _ = save(folder, &path, &[&hash(&image).to_le_bytes(), key.as_bytes(), &image].concat());
        }
        Ok(image)
    }

    fn run(&self, source: &str) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).map_err(|cause| error!(Internal, "{cause}"));
        let (source, architecture) = (text(source)?, text(&format!("--gpu-architecture={}", self.target()))?);
        let options: Vec<_> = OPTIONS.into_iter().chain([&*architecture]).map(CStr::as_ptr).collect();
        let (nvrtc, mut program) = (&self.nvrtc, Program(null_mut(), &self.nvrtc));
        // SAFETY: the strings end in zeros, there are no headers, and the options are counted.
        let compiled = unsafe {
            check((nvrtc.nvrtcCreateProgram)(
                &mut program.0,
                source.as_ptr(),
                c"kernel.cu".as_ptr(),
                0,
                null(),
                null(),
            ))?;
            (nvrtc.nvrtcCompileProgram)(program.0, options.len() as c_int, options.as_ptr())
        };
        if let Err(error) = check(compiled) {
            let log = program.output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?;
            bail!(Internal, "{error}\n{}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
        }
        match self.makes_machine_code {
            true => program.output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            false => program.output(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX),
        }
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {}.{} for {}", self.version.0, self.version.1, self.target())
    }
}

struct Program<'a>(nvrtcProgram, &'a Nvrtc);

impl Program<'_> {
    fn output(
        &self,
        size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the pointer is to a local.
        check(unsafe { size(self.0, &mut len) })?;
        let mut bytes = vec![0_u8; len];
        // SAFETY: there is room for as many bytes as it said.
        check(unsafe { get(self.0, bytes.as_mut_ptr().cast()) }).map(|()| bytes)
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: this is the only owner.
            unsafe { (self.1.nvrtcDestroyProgram)(&mut self.0) };
        }
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}

/// An entry holds the image's hash, the full key and the image, so both file name collisions and corruption are
/// detected.
fn cached(entry: &[u8], key: &str) -> Option<Vec<u8>> {
    let (sum, rest) = entry.split_first_chunk()?;
    rest.strip_prefix(key.as_bytes()).filter(|image| hash(image) == u64::from_le_bytes(*sum)).map(<[u8]>::to_vec)
}

fn save(folder: &Path, path: &Path, entry: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(entry)?;
    Ok(file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_serves_whole_entries_and_replaces_damaged_ones() {
        let Ok(compiler) = Compiler::new(80, 13) else { return crate::testing::skip("NVRTC is not installed") };
        let folder = tempfile::tempdir().unwrap();
        let compiler = Compiler { cache: Some(folder.path().into()), ..compiler };
        let source = "extern \"C\" __global__ void nothing() {}";
        let image = compiler.compile(source).unwrap();
        let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
        let entry = fs::read(&path).unwrap();

        let planted = [&hash(b"planted").to_le_bytes(), &entry[8..entry.len() - image.len()], b"planted"].concat();
        fs::write(&path, planted).unwrap();
        assert_eq!(compiler.compile(source).unwrap(), b"planted");

        fs::write(&path, &entry[..entry.len() - 1]).unwrap();
        assert_eq!(compiler.compile(source).unwrap(), image);
        assert_eq!(fs::read(&path).unwrap(), entry);
    }
}
