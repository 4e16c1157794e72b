//! cuBLASLt. It is column-major, so we ask it for `cᵀ = bᵀ·aᵀ`, whose matrices have the same memory layout as ours.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::{from_ref, null_mut, without_provenance_mut};
use std::sync::OnceLock;

use cudarc::cublaslt::sys::{
    self, cublasComputeType_t as ComputeType, cublasLtEpilogue_t as Epilogue, cublasLtHandle_t as Session,
    cublasLtMatmulAlgo_t as Algorithm, cublasLtMatmulDesc_t as Description,
    cublasLtMatmulDescAttributes_t as Described, cublasLtMatmulHeuristicResult_t as Choice,
    cublasLtMatmulPreference_t as Preference, cublasLtMatmulPreferenceAttributes_t as Preferred,
    cublasLtMatrixLayout_t as Layout, cublasLtMatrixLayoutAttribute_t as Laid, cublasStatus_t as Status,
    cudaDataType_t as DataType,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tegula_core::{DType, Error, Result, ensure};
use tegula_device::counters::Count;

use super::Raw;
use super::libraries::{Wanted, functions};
use super::queue::address;
use crate::driver::api::{Handle, Span};
use crate::driver::gemm::{Operand, Product, ProductShape, WORKSPACE_BYTES};

const CUBLASLT: Wanted = Wanted { title: "cuBLASLt", stem: "cublasLt", windows_suffix: "", package: "nvidia-cublas" };
/// Bounds the plan cache, which would otherwise keep growing when sizes change from run to run.
const MAX_PLANS: usize = 4096;

functions! {
    struct Functions {
        cublasLtGetVersion() -> usize;
        cublasLtCreate(*mut Session) -> Status;
        cublasLtMatmulDescCreate(*mut Description, ComputeType, DataType) -> Status;
        cublasLtMatmulDescSetAttribute(Description, Described, *const c_void, usize) -> Status;
        cublasLtMatmulDescDestroy(Description) -> Status;
        cublasLtMatrixLayoutCreate(*mut Layout, DataType, u64, u64, i64) -> Status;
        cublasLtMatrixLayoutSetAttribute(Layout, Laid, *const c_void, usize) -> Status;
        cublasLtMatrixLayoutDestroy(Layout) -> Status;
        cublasLtMatmulPreferenceCreate(*mut Preference) -> Status;
        cublasLtMatmulPreferenceSetAttribute(Preference, Preferred, *const c_void, usize) -> Status;
        cublasLtMatmulPreferenceDestroy(Preference) -> Status;
        cublasLtMatmulAlgoGetHeuristic(
            Session, Description, Layout, Layout, Layout, Layout, Preference, c_int, *mut Choice, *mut c_int
        ) -> Status;
        cublasLtMatmul(
            Session, Description, *const c_void, *const c_void, Layout, *const c_void, Layout, *const c_void,
            *const c_void, Layout, *mut c_void, Layout, *const Algorithm, *mut c_void, usize, sys::cudaStream_t
        ) -> Status;
    }
}

pub struct Blas {
    /// The newest major version of CUDA that the driver runs.
    newest: c_int,
    /// Made on first use, since loading the library takes a while. It is never destroyed.
    library: OnceLock<Result<&'static Library>>,
    plans: Mutex<FxHashMap<ProductShape, Option<Handle>>>,
}

pub struct Library {
    lt: Functions,
    session: Raw<Session>,
}

struct Plan {
    library: &'static Library,
    /// Locked while it holds the address of a bias.
    description: Mutex<Object<Description, Described>>,
    /// The layouts of our `a`, `b` and `c`.
    layouts: Vec<Object<Layout, Laid>>,
    algorithm: Algorithm,
    is_f64: bool,
}

fn check(status: Status) -> Result<()> {
    ensure!(status == Status::CUBLAS_STATUS_SUCCESS, Unavailable, "cuBLASLt failed: {status:?}");
    Ok(())
}

/// A cuBLASLt descriptor, with the functions that set its attributes and free it.
struct Object<T: Copy, Attribute> {
    raw: Raw<T>,
    set: unsafe extern "C" fn(T, Attribute, *const c_void, usize) -> Status,
    free: unsafe extern "C" fn(T) -> Status,
}

impl<T: Copy, Attribute> Drop for Object<T, Attribute> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner. Queued work does not refer to descriptors.
        unsafe { (self.free)(self.raw.0) };
    }
}

impl<T, Attribute> Object<*mut T, Attribute> {
    fn new(
        set: unsafe extern "C" fn(*mut T, Attribute, *const c_void, usize) -> Status,
        free: unsafe extern "C" fn(*mut T) -> Status,
        create: impl FnOnce(&mut *mut T) -> Status,
    ) -> Result<Self> {
        let mut raw = null_mut();
        check(create(&mut raw)).map(|()| Self { raw: Raw(raw), set, free })
    }

    fn set<Value>(&self, name: Attribute, value: Value) -> Result<()> {
        // SAFETY: the library copies the value, and refuses one of the wrong size.
        check(unsafe { (self.set)(self.raw.0, name, from_ref(&value).cast(), size_of::<Value>()) })
    }
}

impl Blas {
    pub fn new(newest: c_int) -> Self {
        Self { newest, library: OnceLock::new(), plans: Mutex::default() }
    }

    /// The library, or an error that says why it cannot be used. The device's context must be current.
    pub fn library(&self) -> Result<&'static Library> {
        let adopt = |file| {
            let (lt, mut session) = (Functions::new(file)?, null_mut());
            // SAFETY: the pointer is to a local.
            check(unsafe { (lt.cublasLtCreate)(&mut session) })?;
            Ok(&*Box::leak(Box::new(Library { lt, session: Raw(session) })))
        };
        self.library.get_or_init(|| CUBLASLT.load(self.newest, adopt)).as_ref().copied().map_err(Error::clone)
    }

    /// `None` if the library is missing or has no algorithm for the shape.
    pub fn plan(&self, product: &Product) -> Result<Option<Handle>> {
        let Ok(library) = self.library() else { return Ok(None) };
        let mut plans = self.plans.lock();
        if plans.len() == MAX_PLANS {
            plans.clear();
        }
        let plan = match plans.get(&product.shape) {
            Some(known) => known.clone(),
            None => plans.entry(product.shape).or_insert(library.plan(&product.shape)?.map(Handle::new)).clone(),
        };
        if plan.is_none() {
            Count::LibraryFallback.record();
        }
        Ok(plan)
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: it takes nothing.
        let version = unsafe { (self.lt.cublasLtGetVersion)() };
        write!(f, "cuBLASLt {}.{}", version / 10_000, version / 100 % 100)
    }
}

impl Library {
    fn plan(&'static self, shape: &ProductShape) -> Result<Option<Plan>> {
        use ComputeType::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_64F};
        let (element, compute, scale) = match shape.dtype {
            DType::F16 => (DataType::CUDA_R_16F, CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F),
            DType::BF16 => (DataType::CUDA_R_16BF, CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F),
            DType::F32 if shape.tf32 => (DataType::CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, DataType::CUDA_R_32F),
            DType::F32 => (DataType::CUDA_R_32F, CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F),
            DType::F64 => (DataType::CUDA_R_64F, CUBLAS_COMPUTE_64F, DataType::CUDA_R_64F),
            _ => return Ok(None),
        };
        let (description, preference) = (self.describe(shape, compute, scale)?, self.prefer(shape)?);
        let layouts = shape.operands.iter().map(|operand| self.lay_out(operand, element, shape.batch));
        let layouts = layouts.collect::<Result<Vec<_>>>()?;
        let ([a, b, c], choose) = ([0, 1, 2].map(|at| layouts[at].raw.0), self.lt.cublasLtMatmulAlgoGetHeuristic);
        let (mut best, mut found) = (MaybeUninit::zeroed(), 0);
        // SAFETY: all the descriptors are alive, and there is room for the one result that is asked for.
        let status = unsafe {
            choose(self.session.0, description.raw.0, b, a, c, c, preference.raw.0, 1, best.as_mut_ptr(), &mut found)
        };
        // These statuses mean only that the library does not support this GEMM on this GPU.
        use Status::{CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_NOT_SUPPORTED};
        if let CUBLAS_STATUS_NOT_SUPPORTED | CUBLAS_STATUS_ARCH_MISMATCH | CUBLAS_STATUS_INVALID_VALUE = status {
            return Ok(None);
        }
        check(status)?;
        // SAFETY: it is all numbers and a status, so even zeros are valid.
        let Choice { algo: algorithm, state, .. } = unsafe { best.assume_init() };
        let (description, is_f64) = (Mutex::new(description), shape.dtype == DType::F64);
        Ok((found > 0 && check(state).is_ok()).then(|| Plan { library: self, description, layouts, algorithm, is_f64 }))
    }

    fn describe(
        &self,
        &ProductShape { operands: [a, b, _], has_bias, gelu, .. }: &ProductShape,
        compute: ComputeType,
        scale: DataType,
    ) -> Result<Object<Description, Described>> {
        // SAFETY: the pointer is to a local.
        let create = |made: &mut _| unsafe { (self.lt.cublasLtMatmulDescCreate)(made, compute, scale) };
        let description =
            Object::new(self.lt.cublasLtMatmulDescSetAttribute, self.lt.cublasLtMatmulDescDestroy, create)?;
        description.set(Described::CUBLASLT_MATMUL_DESC_TRANSA, i32::from(b.transposed))?;
        description.set(Described::CUBLASLT_MATMUL_DESC_TRANSB, i32::from(a.transposed))?;
        let epilogue = match (has_bias, gelu) {
            (false, false) => Epilogue::CUBLASLT_EPILOGUE_DEFAULT,
            (true, false) => Epilogue::CUBLASLT_EPILOGUE_BIAS,
            (false, true) => Epilogue::CUBLASLT_EPILOGUE_GELU,
            (true, true) => Epilogue::CUBLASLT_EPILOGUE_GELU_BIAS,
        };
        description.set(Described::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32)?;
        Ok(description)
    }

    fn lay_out(&self, operand: &Operand, element: DataType, batch: usize) -> Result<Object<Layout, Laid>> {
        let (lt, &Operand { run, lines, pitch, batch_stride, .. }) = (&self.lt, operand);
        // SAFETY: the pointer is to a local.
        let create =
            |made: &mut _| unsafe { (lt.cublasLtMatrixLayoutCreate)(made, element, run as _, lines as _, pitch as _) };
        let layout = Object::new(lt.cublasLtMatrixLayoutSetAttribute, lt.cublasLtMatrixLayoutDestroy, create)?;
        layout.set(Laid::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch as i32)?;
        layout.set(Laid::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride as i64)?;
        Ok(layout)
    }

    fn prefer(
        &self,
        &ProductShape { operands: [a, b, c], .. }: &ProductShape,
    ) -> Result<Object<Preference, Preferred>> {
        let lt = &self.lt;
        // SAFETY: the pointer is to a local.
        let create = |made: &mut _| unsafe { (lt.cublasLtMatmulPreferenceCreate)(made) };
        let preference =
            Object::new(lt.cublasLtMatmulPreferenceSetAttribute, lt.cublasLtMatmulPreferenceDestroy, create)?;
        preference.set(Preferred::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES as u64)?;
        // Otherwise a split-K algorithm may add its partial sums in 16 bits.
        let in_full = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        preference.set(Preferred::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, in_full)?;
        for (name, operand) in [
            (Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b),
            (Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a),
            (Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c),
            (Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c),
        ] {
            preference.set(name, operand.alignment as u32)?;
        }
        Ok(preference)
    }
}

pub fn multiply(product: &Product, stream: cudarc::driver::sys::CUstream) -> Result<()> {
    let (plan, workspace) = product.prepared.as_ref().expect("a product is planned before it is queued");
    let Plan { library: Library { lt, session }, description, layouts, algorithm, is_f64 } = plan.get();
    let description = description.lock();
    if let Some(bias) = &product.bias {
        description.set(Described::CUBLASLT_MATMUL_DESC_BIAS_POINTER, address(bias))?;
    }
    let (one, zero): (*const c_void, *const c_void) = match is_f64 {
        true => (from_ref(&1.0_f64).cast(), from_ref(&0.0_f64).cast()),
        false => (from_ref(&1.0_f32).cast(), from_ref(&0.0_f32).cast()),
    };
    let pointer = |span: &Span| without_provenance_mut::<c_void>(address(span) as usize);
    let [(a, of_a), (b, of_b), (c, of_c)] =
        [0, 1, 2].map(|operand| (pointer(&product.operands[operand]), layouts[operand].raw.0));
    let (term, weight) = product.residual.as_ref().map_or((c, zero), |residual| (pointer(residual), one));
    let (matmul, how, work, bytes) = (lt.cublasLtMatmul, description.raw.0, pointer(workspace), workspace.len);
    // SAFETY: the spans were checked against the layouts, and the scalars are constants of the scale's type.
    check(unsafe {
        matmul(
            session.0,
            how,
            one,
            b,
            of_b,
            a,
            of_a,
            weight,
            term,
            of_c,
            c,
            of_c,
            algorithm,
            work,
            bytes,
            stream.cast(),
        )
    })
}
