//! cuBLASLt. It counts in columns, so it is asked for `cᵀ = bᵀ·aᵀ`, whose matrices lie in memory just as ours do.

use std::ffi::c_void;
use std::ptr::{from_ref, without_provenance_mut};
use std::sync::OnceLock;

use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasLtMatmulDescAttributes_t as Described, cublasLtMatmulPreferenceAttributes_t as Preferred,
    cublasLtMatrixLayoutAttribute_t as Laid, cudaDataType_t as DataType,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tegula_core::{DType, Result, error};

use super::Raw;
use super::queue::address;
use crate::driver::api::{Handle, Span};
use crate::driver::gemm::{Operand, Product, ProductShape, WORKSPACE_BYTES};

/// Sizes that change from run to run must not fill memory with plans.
const MAX_PLANS: usize = 4096;

#[derive(Default)]
pub struct Blas {
    /// Made on first use, since loading the library takes a while. It is never destroyed.
    library: OnceLock<Option<Raw<sys::cublasLtHandle_t>>>,
    plans: Mutex<FxHashMap<ProductShape, Option<Handle>>>,
}

struct Plan {
    library: Raw<sys::cublasLtHandle_t>,
    /// Locked while it holds the address of a bias.
    description: Mutex<Object<sys::cublasLtMatmulDesc_t>>,
    /// Of our `a`, `b` and `c`.
    layouts: Vec<Object<sys::cublasLtMatrixLayout_t>>,
    algorithm: sys::cublasLtMatmulAlgo_t,
    is_f64: bool,
}

/// Something of the library's, with the function that frees it.
struct Object<T: Copy>(Raw<T>, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner. Queued work does not refer to descriptors.
        _ = unsafe { self.1(self.0.0) };
    }
}

impl<T: Copy> Object<T> {
    fn set<Name, Value>(
        &self,
        setter: unsafe fn(T, Name, *const c_void, usize) -> Result<(), CublasError>,
        name: Name,
        value: Value,
    ) -> Result<(), CublasError> {
        // SAFETY: the library copies the value, and refuses one of the wrong size.
        unsafe { setter(self.0.0, name, from_ref(&value).cast(), size_of::<Value>()) }
    }
}

impl Blas {
    /// `None` if it is not installed. The device's context must be current.
    pub(super) fn library(&self) -> Option<Raw<sys::cublasLtHandle_t>> {
        // SAFETY: loading the vendor's library runs only its own initialisers.
        *self.library.get_or_init(|| unsafe { sys::is_culib_present() }.then(lt::create_handle)?.ok().map(Raw))
    }

    /// `None` if the library is missing or has no algorithm for the shape.
    pub fn plan(&self, product: &Product) -> Result<Option<Handle>> {
        let Some(library) = self.library() else { return Ok(None) };
        let mut plans = self.plans.lock();
        if plans.len() == MAX_PLANS {
            plans.clear();
        }
        Ok(plans.entry(product.shape).or_insert_with(|| plan(library, &product.shape).ok().map(Handle::new)).clone())
    }
}

fn plan(library: Raw<sys::cublasLtHandle_t>, shape: &ProductShape) -> Result<Plan, CublasError> {
    use sys::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
    let (element, compute, scale) = match shape.dtype {
        DType::F16 => (DataType::CUDA_R_16F, CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F),
        DType::BF16 => (DataType::CUDA_R_16BF, CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F),
        DType::F32 => (DataType::CUDA_R_32F, CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F),
        DType::F64 => (DataType::CUDA_R_64F, CUBLAS_COMPUTE_64F, DataType::CUDA_R_64F),
        _ => return Err(CublasError(sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED)),
    };
    let [a, b, c] = shape.operands;
    let description = Object(Raw(lt::create_matmul_desc(compute, scale)?), lt::destroy_matmul_desc);
    description.set(lt::set_matmul_desc_attribute, Described::CUBLASLT_MATMUL_DESC_TRANSA, i32::from(b.transposed))?;
    description.set(lt::set_matmul_desc_attribute, Described::CUBLASLT_MATMUL_DESC_TRANSB, i32::from(a.transposed))?;
    if shape.has_bias {
        let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
        description.set(lt::set_matmul_desc_attribute, Described::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
    }
    let layout = |Operand { run, lines, pitch, batch_stride, .. }| {
        let layout = Object(
            Raw(lt::create_matrix_layout(element, run as u64, lines as u64, pitch as i64)?),
            lt::destroy_matrix_layout,
        );
        layout.set(lt::set_matrix_layout_attribute, Laid::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, shape.batch as i32)?;
        layout.set(
            lt::set_matrix_layout_attribute,
            Laid::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            batch_stride as i64,
        )?;
        Ok(layout)
    };
    let layouts = shape.operands.into_iter().map(layout).collect::<Result<Vec<_>, CublasError>>()?;

    let preference = Object(Raw(lt::create_matmul_pref()?), lt::destroy_matmul_pref);
    preference.set(
        lt::set_matmul_pref_attribute,
        Preferred::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        WORKSPACE_BYTES as u64,
    )?;
    // Otherwise the parts of a split sum may be added up in 16 bits.
    let in_full = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
    preference.set(lt::set_matmul_pref_attribute, Preferred::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, in_full)?;
    for (name, operand) in [
        (Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b),
        (Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a),
        (Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c),
        (Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c),
    ] {
        preference.set(lt::set_matmul_pref_attribute, name, operand.alignment as u32)?;
    }
    let [a, b, c] = [0, 1, 2].map(|operand| layouts[operand].0.0);
    // SAFETY: all the descriptors are alive.
    let best = unsafe { lt::get_matmul_algo_heuristic(library.0, description.0.0, b, a, c, c, preference.0.0) }?;
    Ok(Plan {
        library,
        description: Mutex::new(description),
        layouts,
        algorithm: best.algo,
        is_f64: shape.dtype == DType::F64,
    })
}

pub fn multiply(product: &Product, stream: cudarc::driver::sys::CUstream) -> Result<()> {
    let (plan, workspace) = product.prepared.as_ref().expect("a product is planned before it is queued");
    let Plan { library, description, layouts, algorithm, is_f64 } = plan.get();
    let failed = |CublasError(status)| error!(Unavailable, "cuBLASLt failed: {status:?}");
    let description = description.lock();
    if let Some(bias) = &product.bias {
        description
            .set(lt::set_matmul_desc_attribute, Described::CUBLASLT_MATMUL_DESC_BIAS_POINTER, address(bias))
            .map_err(failed)?;
    }
    let (one, zero): (*const c_void, *const c_void) = match is_f64 {
        true => (from_ref(&1.0_f64).cast(), from_ref(&0.0_f64).cast()),
        false => (from_ref(&1.0_f32).cast(), from_ref(&0.0_f32).cast()),
    };
    let pointer = |span: &Span| without_provenance_mut::<c_void>(address(span) as usize);
    let [(a, of_a), (b, of_b), (c, of_c)] =
        [0, 1, 2].map(|operand| (pointer(&product.operands[operand]), layouts[operand].0.0));
    let (work, bytes, stream) = (pointer(workspace), workspace.len, stream.cast());
    // SAFETY: the spans were checked against the layouts, and the scalars are constants of the scale's type.
    unsafe {
        lt::matmul(
            library.0,
            description.0.0,
            one,
            zero,
            b,
            of_b,
            a,
            of_a,
            c,
            of_c,
            c,
            of_c,
            algorithm,
            work,
            bytes,
            stream,
        )
    }
    .map_err(failed)
}
