//! Execution providers, as names for devices.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};

use ort_sys::OrtExecutionProviderDevicePolicy::{self, *};
use tegula::bindings::check_device;
use tegula::{Device, Precision};

use crate::devices::{self, EpDevice};
use crate::env::Env;
use crate::ffi::{Address, Allocated, AllocatedTexts, Allocator, Array, CudaOptions, DeviceChooser, Len, Out};
use crate::pairs::Pairs;
use crate::session_options::SessionOptions;
use crate::status::{Result, Status, ensure, status};

const CHOICES: &str = "Tegula has CPU, CUDA, Vulkan and Metal";

/// Where a session runs.
#[derive(Clone, Copy)]
pub struct Provider {
    pub device: Device,
    pub precision: Precision,
}

impl Provider {
    /// Fails if the device is absent. Of the options, all but `precision` and `use_tf32` only tune ONNX Runtime.
    fn new(device: Device, options: &Pairs) -> Result<Self> {
        let name = name_of(device);
        check_device(device)
            .map_err(|cause| status!(ORT_FAIL, "the {name} execution provider is not available: {cause}"))?;
        let is_true = |text: &CStr| text == c"1" || text.to_bytes().eq_ignore_ascii_case(b"true");
        let precision = match options.get(c"precision") {
            Some(precision) => precision.to_string_lossy().parse()?,
            None if device != Device::Cpu && options.get(c"use_tf32").is_some_and(is_true) => Precision::Tf32,
            None => Precision::F32,
        };
        Ok(Self { device, precision })
    }
}

/// How a session's provider was chosen.
#[derive(Clone, Copy, Default)]
pub enum Choice {
    /// The runtime's default device.
    #[default]
    Default,
    /// The first provider that was appended. The later ones are for the nodes that it lacks, which the CPU runs.
    Appended(Provider),
    Policy(OrtExecutionProviderDevicePolicy),
    Delegate(DeviceChooser, Address),
}

impl Choice {
    /// An appended provider stands, whatever is chosen before or after it.
    fn choose(&mut self, choice: Self) {
        if !matches!(self, Self::Appended(_)) {
            *self = choice;
        }
    }

    pub fn resolve(self) -> Result<Provider> {
        let device = match self {
            Self::Appended(provider) => return Ok(provider),
            Self::Default => tegula::default_device()?,
            Self::Policy(
                OrtExecutionProviderDevicePolicy_PREFER_GPU | OrtExecutionProviderDevicePolicy_MAX_PERFORMANCE,
            ) => devices::all().get(1).map_or(Device::Cpu, |gpu| gpu.device),
            Self::Policy(_) => Device::Cpu,
            Self::Delegate(chooser, state) => chooser.call(state, devices::all(), &Pairs::default())?[0].device,
        };
        Provider::new(device, &Pairs::default())
    }
}

pub fn name_of(device: Device) -> &'static str {
    match device {
        Device::Cuda(_) => "CUDA",
        Device::Vulkan(_) => "Vulkan",
        Device::Metal => "Metal",
        _ => "CPU",
    }
}

/// What ONNX Runtime says in a build without the provider that this entry is for.
#[cold]
pub fn absent(entry: &str) -> Status {
    status!(ORT_FAIL, "{entry}: this execution provider is not enabled in this build: {CHOICES}")
}

/// Vulkan and Metal are left out, since bindings refuse a name that ONNX Runtime does not have.
pub fn available(out: Out<Allocated<*mut c_char>>) -> Result<c_int> {
    let present = [Device::Cuda(0), Device::Cpu].into_iter().filter(|&device| check_device(device).is_ok());
    let name = |device| Allocator::host().text(&format!("{}ExecutionProvider", name_of(device)));
    let names = present.map(name).collect::<Result<Vec<_>>>()?;
    let count = names.len() as c_int;
    out.set(Allocator::host().array(names.into_iter())?).map(|()| count)
}

pub fn release_available(names: Option<AllocatedTexts>, count: c_int) {
    names.into_iter().for_each(|names| names.free(count));
}

fn append_named(options: &mut SessionOptions, name: &str, settings: &Pairs) -> Result<()> {
    let id = settings.get(c"device_id").map_or("0".into(), CStr::to_string_lossy);
    let id: usize =
        id.parse().map_err(|_| status!(ORT_INVALID_ARGUMENT, "the device_id {id:?} is not a device's number"))?;
    let short = name.strip_suffix("ExecutionProvider").unwrap_or(name);
    let devices = [Device::Cpu, Device::Cuda(id), Device::Vulkan(id), Device::Metal];
    let Some(device) = devices.into_iter().find(|&device| name_of(device).eq_ignore_ascii_case(short)) else {
        return Err(status!(
            ORT_INVALID_ARGUMENT,
            "the {name} execution provider is not supported in this build: {CHOICES}"
        ));
    };
    Provider::new(device, settings).map(|provider| options.provider.choose(Choice::Appended(provider)))
}

pub fn append(
    options: &mut SessionOptions,
    name: &str,
    keys: Array<&CStr>,
    values: Array<&CStr>,
    count: Len,
) -> Result<()> {
    append_named(options, name, &Pairs::read(keys, values, count)?)
}

pub fn append_cpu(options: &mut SessionOptions, _use_arena: c_int) -> Result<()> {
    append_named(options, "CPU", &Pairs::default())
}

pub fn append_cuda_device(options: &mut SessionOptions, id: c_int) -> Result<()> {
    append_named(options, "CUDA", &Pairs::from_iter([("device_id", id.to_string())]))
}

pub fn append_cuda(options: &mut SessionOptions, cuda: CudaOptions) -> Result<()> {
    append_cuda_device(options, cuda.device_id)
}

pub fn append_cuda_v2(options: &mut SessionOptions, cuda: &CudaOptionsV2) -> Result<()> {
    append_named(options, "CUDA", &cuda.settings)
}

pub fn append_devices(
    options: &mut SessionOptions,
    _: &Env,
    devices: Array<&EpDevice>,
    device_count: Len,
    keys: Array<&CStr>,
    values: Array<&CStr>,
    count: Len,
) -> Result<()> {
    let devices = devices.read(device_count)?;
    ensure!(!devices.is_empty(), "no device is given");
    Provider::new(devices[0].device, &Pairs::read(keys, values, count)?)
        .map(|provider| options.provider.choose(Choice::Appended(provider)))
}

pub fn set_policy(options: &mut SessionOptions, policy: OrtExecutionProviderDevicePolicy) {
    options.provider.choose(Choice::Policy(policy));
}

pub fn set_delegate(options: &mut SessionOptions, chooser: DeviceChooser, state: Address) {
    options.provider.choose(Choice::Delegate(chooser, state));
}

/// `OrtCUDAProviderOptionsV2`.
pub struct CudaOptionsV2 {
    settings: Pairs,
    /// It is only kept: a run has finished with its inputs and outputs when it returns, so it needs no ordering.
    stream: Address,
}

impl CudaOptionsV2 {
    const STREAM: &CStr = c"user_compute_stream";

    pub fn new() -> Self {
        Self { settings: Pairs::from_iter([("device_id", "0")]), stream: Address::NULL }
    }

    pub fn update(&mut self, keys: Array<&CStr>, values: Array<&CStr>, count: Len) -> Result<()> {
        Pairs::read(keys, values, count).map(|settings| self.settings.extend(&settings))
    }

    pub fn to_text(&self, allocator: Allocator) -> Result<Allocated<c_char>> {
        let settings =
            self.settings.iter().map(|(key, value)| [key, value].map(|text| text.to_string_lossy()).join("="));
        allocator.text(&Vec::from_iter(settings).join(";"))
    }

    pub fn set_pointer(&mut self, key: &CStr, stream: Address) {
        if key == Self::STREAM {
            self.stream = stream;
        }
    }

    pub fn pointer(&self, key: &CStr) -> Address {
        if key == Self::STREAM { self.stream } else { Address::NULL }
    }
}

thread_local! {
    /// Only the caller reads it: a session's GPU is that of its provider.
    static CURRENT_GPU: Cell<c_int> = const { Cell::new(0) };
}

pub fn set_current_gpu(id: c_int) -> Result<()> {
    ensure!(id >= 0, "there is no GPU {id}");
    Provider::new(Device::Cuda(id as usize), &Pairs::default()).map(|_| CURRENT_GPU.set(id))
}

pub fn current_gpu() -> Result<c_int> {
    set_current_gpu(CURRENT_GPU.get()).map(|()| CURRENT_GPU.get())
}
