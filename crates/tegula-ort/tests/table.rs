//! Calls the table as C would, for what `cpp/` cannot compare: our stubs, and calls that ONNX Runtime forbids.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "each call keeps the rules of the header")]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::mpsc;

use tegula_ort::api_base;
use tegula_ort::sys::ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT as FLOAT;
use tegula_ort::sys::OrtErrorCode::*;
use tegula_ort::sys::*;

fn api() -> &'static OrtApi {
    unsafe { &*(api_base().GetApi)(ORT_API_VERSION) }
}

type Outcome = Result<(), (OrtErrorCode, String)>;

fn outcome(status: OrtStatusPtr) -> Outcome {
    if status.0.is_null() {
        return Ok(());
    }
    unsafe {
        let message = CStr::from_ptr((api().GetErrorMessage)(status.0)).to_str().unwrap().to_owned();
        let code = (api().GetErrorCode)(status.0);
        (api().ReleaseStatus)(status.0);
        Err((code, message))
    }
}

macro_rules! call {
    ($entry:ident($($argument:expr),*)) => { outcome(unsafe { (api().$entry)($($argument),*) }) };
}

/// Calls an entry whose last argument is a pointer that it gives.
macro_rules! get {
    ($entry:ident($($argument:expr),*)) => {{
        let mut out = null_mut();
        call!($entry($($argument,)* &mut out)).unwrap();
        out
    }};
}

#[track_caller]
fn assert_fails(outcome: Outcome, code: OrtErrorCode, part: &str) {
    let error = outcome.unwrap_err();
    assert!(error.0 == code && error.1.contains(part), "{error:?}");
}

/// A session from `x` to `negated` and `same`, all vectors of floats.
fn session() -> *mut OrtSession {
    session_with(null())
}

fn session_with(options: *const OrtSessionOptions) -> *mut OrtSession {
    let field =
        |number: u8, parts: &[&[u8]]| [&[number << 3 | 2, parts.concat().len() as u8], &parts.concat()[..]].concat();
    let node = |op: &[u8], output: &[u8]| field(1, &[&field(1, &[b"x"]), &field(2, &[output]), &field(4, &[op])]);
    let float = |list, name: &[u8]| field(list, &[&field(1, &[name]), &field(2, &[&field(1, &[&[8, 1]])])]);
    let nodes = [node(b"Neg", b"negated"), node(b"Identity", b"same")].concat();
    let graph = field(7, &[&nodes, &float(11, b"x"), &float(12, b"negated"), &float(12, b"same")]);
    let model = [&[8, 10], &graph[..], &field(8, &[&[16, 21]])].concat();
    let env = get!(CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, c"test".as_ptr()));
    let session = get!(CreateSessionFromArray(env, model.as_ptr().cast(), model.len(), options));
    unsafe { (api().ReleaseEnv)(env) };
    session
}

fn cpu() -> *const OrtMemoryInfo {
    let (allocator, mut info) = (get!(GetAllocatorWithDefaultOptions()), null());
    call!(AllocatorGetInfo(allocator, &mut info)).unwrap();
    info
}

fn over(data: *mut f32, count: usize) -> *mut OrtValue {
    get!(CreateTensorWithDataAsOrtValue(cpu(), data.cast(), 4 * count, &(count as i64), 1, FLOAT))
}

fn floats(value: *mut OrtValue, count: usize) -> Vec<f32> {
    let data = get!(GetTensorMutableData(value));
    unsafe { std::slice::from_raw_parts(data.cast(), count) }.to_vec()
}

fn run<const N: usize>(
    session: *mut OrtSession,
    x: *const OrtValue,
    names: [&CStr; N],
    outputs: &mut [*mut OrtValue; N],
) -> Outcome {
    call!(Run(session, null(), &c"x".as_ptr(), &x, 1, names.map(CStr::as_ptr).as_ptr(), N, outputs.as_mut_ptr()))
}

fn entries<'a, T>(table: *const T, count: usize) -> &'a [Option<unsafe extern "system" fn() -> OrtStatusPtr>] {
    unsafe { std::slice::from_raw_parts(table.cast(), count) }
}

#[test]
fn every_version_that_we_claim_is_served_with_no_null_entry() {
    let version = unsafe { CStr::from_ptr((api_base().GetVersionString)()) }.to_str().unwrap();
    let newest = version.split('.').nth(1).unwrap().parse().unwrap();
    let table = |version| unsafe { (api_base().GetApi)(version) };
    assert!((1..=newest).all(|version| table(version) == table(1)));
    assert!(table(0).is_null() && table(newest + 1).is_null());
    // Version 32 appends one.
    assert!(entries(table(newest), size_of::<OrtApi>() / size_of::<usize>() + 1).iter().all(Option::is_some));

    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/../../python/tegula/_environment.py");
    assert!(std::fs::read_to_string(python).unwrap().contains(&format!("ONNXRUNTIME_VERSION = {version:?}")));
}

#[test]
fn what_is_missing_fails_with_its_own_name() {
    let options = get!(CreateSessionOptions());
    let lacks = |outcome, name| assert_fails(outcome, ORT_NOT_IMPLEMENTED, &format!("{name} is not implemented"));
    lacks(call!(CreateCustomOpDomain(c"mine".as_ptr(), &mut null_mut())), "CreateCustomOpDomain");
    lacks(call!(RegisterCustomOpsLibrary_V2(options, null())), "RegisterCustomOpsLibrary_V2");
    lacks(call!(Graph_GetName(null(), null_mut())), "Graph_GetName");
    let absent = call!(SessionOptionsAppendExecutionProvider_TensorRT(options, null()));
    assert_fails(absent, ORT_FAIL, "SessionOptionsAppendExecutionProvider_TensorRT");
    unsafe {
        lacks(outcome(((*(api().GetCompileApi)()).CompileModel)(null(), null())), "CompileModel");
        lacks(outcome(((*(api().GetModelEditorApi)()).CreateGraph)(null_mut())), "CreateGraph");
        let packages = &*(api().GetModelPackageApi)();
        lacks(outcome((packages.CreateSession)(null(), null(), null(), null_mut())), "CreateSession");
        lacks(outcome(entries((api().GetEpApi)(), 100)[99].unwrap()()), "OrtEpApi");
        assert!((api().GetTrainingApi)(ORT_API_VERSION).is_null());
        assert_eq!((api().ExternalInitializerInfo_GetByteSize)(null()), 0);
        (api().ReleaseSessionOptions)(options);
    }
}

#[test]
fn null_arguments_and_numbers_outside_an_enum_are_errors() {
    let invalid = |outcome, part| assert_fails(outcome, ORT_INVALID_ARGUMENT, part);
    invalid(call!(CreateSessionOptions(null_mut())), "CreateSessionOptions: argument 1 is null");
    invalid(call!(SessionGetInputCount(null(), &mut 0)), "SessionGetInputCount: argument 1 is null");
    invalid(call!(DisableCpuMemArena(null_mut())), "DisableCpuMemArena: argument 1 is null");
    invalid(call!(CreateTensorWithDataAsOrtValue(cpu(), null_mut(), 4, &1, 1, FLOAT, &mut null_mut())), "data is null");
    invalid(call!(CreateTensorWithDataAsOrtValue(cpu(), null_mut(), 0, null(), 1, FLOAT, &mut null_mut())), "null");

    let create: unsafe extern "system" fn(i32, i32, *mut *mut OrtMemoryInfo) -> OrtStatusPtr =
        unsafe { std::mem::transmute(api().CreateCpuMemoryInfo) };
    invalid(outcome(unsafe { create(0, 77, &mut null_mut()) }), "argument 2 is not one of");
    unsafe {
        (api().ReleaseValue)(null_mut());
        (api().ReleaseStatus)(null_mut());
        assert!((api().EpDevice_EpName)(null()).is_null());
    }
}

#[test]
fn a_buffer_can_be_both_an_input_and_an_output() {
    let mut data = [1.0, 2.0];
    let x = over(data.as_mut_ptr(), 2);
    let mut outputs = [x, null_mut(), null_mut()];
    run(session(), x, [c"negated", c"same", c"same"], &mut outputs).unwrap();
    assert_eq!(outputs.map(|output| floats(output, 2)), [[-1.0, -2.0], [1.0, 2.0], [1.0, 2.0]]);
    assert_ne!(get!(GetTensorMutableData(outputs[1])), get!(GetTensorMutableData(outputs[2])));
}

#[test]
fn a_run_that_fails_writes_no_output() {
    let (mut data, mut right, mut wrong) = ([1.0, 2.0], [0.0; 2], [0.0; 3]);
    let mut outputs = [over(right.as_mut_ptr(), 2), null_mut(), over(wrong.as_mut_ptr(), 3)];
    let outcome = run(session(), over(data.as_mut_ptr(), 2), [c"negated", c"negated", c"same"], &mut outputs);
    assert_fails(outcome, ORT_INVALID_ARGUMENT, "\"same\" is f32[2], but the value given for it is f32[3]");
    assert!(outputs[1].is_null() && right == [0.0; 2]);
}

#[test]
fn a_deleter_is_called_once_when_the_last_user_is_gone() {
    thread_local!(static FREED: Cell<usize> = const { Cell::new(0) });
    extern "system" fn free(_: *mut OrtAllocator, _: *mut c_void) {
        FREED.set(FREED.get() + 1);
    }
    extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
        cpu()
    }
    let mut deleter = OrtAllocator { Free: Some(free), Info: Some(info), ..unsafe { OrtAllocator::default() } };
    let mut data = [1.0_f32, 2.0];
    let data = data.as_mut_ptr().cast();
    call!(CreateTensorWithDataAndDeleterAsOrtValue(&mut deleter, data, 8, &3, 1, FLOAT, &mut null_mut())).unwrap_err();
    let x = get!(CreateTensorWithDataAndDeleterAsOrtValue(&mut deleter, data, 8, &2, 1, FLOAT));

    let (session, mut outputs) = (session(), [null_mut()]);
    run(session, x, [c"same"], &mut outputs).unwrap();
    let binding = get!(CreateIoBinding(session));
    call!(BindInput(binding, c"x".as_ptr(), x)).unwrap();
    unsafe { (api().ReleaseValue)(x) };
    assert_eq!(FREED.get(), 0);
    unsafe { (api().ReleaseIoBinding)(binding) };
    assert_eq!(FREED.get(), 1);
}

#[test]
fn an_asynchronous_run_keeps_its_session_and_its_inputs() {
    extern "C" fn done(sender: *mut c_void, _: *mut *mut OrtValue, count: usize, status: OrtStatusPtr) {
        unsafe { Box::from_raw(sender.cast::<mpsc::Sender<_>>()) }.send((count, outcome(status))).unwrap();
    }
    let (sender, receiver) = mpsc::channel::<(usize, Outcome)>();
    let (mut data, mut output) = ([1.0, 2.0], null_mut());
    let (session, x, sender) = (session(), over(data.as_mut_ptr(), 2), Box::into_raw(Box::new(sender)).cast());
    let (input_name, output_name): (*const c_char, _) = (c"x".as_ptr(), c"negated".as_ptr());
    call!(RunAsync(
        session,
        null(),
        &input_name,
        &x.cast_const(),
        1,
        &output_name,
        1,
        &raw mut output,
        Some(done),
        sender
    ))
    .unwrap();
    unsafe {
        (api().ReleaseValue)(x);
        (api().ReleaseSession)(session);
    }
    assert_eq!(receiver.recv().unwrap(), (1, Ok(())));
    assert_eq!(floats(output, 2), [-1.0, -2.0]);
}

#[test]
fn a_panic_becomes_a_status() {
    thread_local!(static IS_ARMED: Cell<bool> = const { Cell::new(false) });
    tegula::bindings::IS_INTERRUPTED.set(|| IS_ARMED.take() && panic!("a planted fault")).unwrap();
    let (session, x) = (session(), over(null_mut(), 0));
    IS_ARMED.set(true);
    assert_fails(run(session, x, [c"negated"], &mut [null_mut()]), ORT_RUNTIME_EXCEPTION, "a planted fault");
    run(session, x, [c"negated"], &mut [null_mut()]).unwrap();
}

#[test]
fn addresses_on_a_gpu_are_refused_and_never_read() {
    let (kind, memory) = (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
    let cuda = get!(CreateMemoryInfo(c"Cuda".as_ptr(), kind, 0, memory));
    let address = std::ptr::without_provenance_mut(256);
    let outcome = call!(CreateTensorWithDataAsOrtValue(cuda, address, 4, &1, 1, FLOAT, &mut null_mut()));
    assert_fails(outcome, ORT_NOT_IMPLEMENTED, "\"Cuda\" memory");
}

/// `.ci/gpu` names the devices.
#[test]
fn an_output_that_is_bound_to_a_gpu_stays_there() {
    let Ok(names) = std::env::var("TEGULA_TEST_GPUS") else { return eprintln!("skipped: no GPU is named") };
    for name in names.split(',') {
        let name = if name.starts_with("cuda") { c"Cuda" } else { c"Vulkan" }.as_ptr();
        let options = get!(CreateSessionOptions());
        call!(SessionOptionsAppendExecutionProvider(options, name, &c"device_id".as_ptr(), &c"0".as_ptr(), 1)).unwrap();
        let (session, mut data) = (session_with(options), [1.0, 2.0]);
        let (binding, x) = (get!(CreateIoBinding(session)), over(data.as_mut_ptr(), 2));
        let gpu = get!(CreateMemoryInfo(name, OrtAllocatorType::OrtDeviceAllocator, 0, OrtMemType::OrtMemTypeDefault));
        call!(BindInput(binding, c"x".as_ptr(), x)).unwrap();
        call!(BindOutputToDevice(binding, c"negated".as_ptr(), gpu)).unwrap();
        call!(BindOutputToDevice(binding, c"same".as_ptr(), gpu)).unwrap();
        call!(RunWithBinding(session, null(), binding)).unwrap();
        let (allocator, mut values) = (get!(GetAllocatorWithDefaultOptions()), null_mut());
        call!(GetBoundOutputValues(binding, allocator, &mut values, &mut 0)).unwrap();
        let [negated, same] = unsafe { *values.cast::<[*mut OrtValue; 2]>() };
        assert_fails(call!(GetTensorMutableData(negated, &mut null_mut())), ORT_NOT_IMPLEMENTED, "addresses");

        let input = get!(GetTensorMutableData(x));
        unsafe { input.cast::<f32>().write(5.0) };
        let mut outputs = [null_mut()];
        run(session, same, [c"negated"], &mut outputs).unwrap();
        assert_eq!(floats(outputs[0], 2), [-1.0, -2.0]);

        call!(RunWithBinding(session, null(), binding)).unwrap();
        let env = get!(CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, c"test".as_ptr()));
        call!(CopyTensors(env, &negated.cast_const(), &mut outputs[0].cast_const(), null_mut(), 1)).unwrap();
        assert_eq!(floats(outputs[0], 2), [-5.0, -2.0]);
    }
}
