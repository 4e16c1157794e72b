//! `OrtApi`, with the function behind each entry.

use ort_sys::{OrtApi, OrtDeviceMemoryType, OrtEpDevice, OrtStatusPtr};

use super::{build_info, companions, table};
use crate::binding::{self, Binding};
use crate::devices::{self, EpDevice, HardwareDevice};
use crate::env::{self, Env, ThreadingOptions};
use crate::ffi::{Allocator, release, release_shared};
use crate::memory::{self, ArenaConfig, MemoryInfo};
use crate::metadata::{self, Initializers, Inputs, Metadata, Outputs};
use crate::pairs::{self, Pairs};
use crate::providers::{self, CudaOptionsV2};
use crate::run_options::RunOptions;
use crate::session::{self, PrepackedWeights, Session};
use crate::session_options::SessionOptions;
use crate::status::{self, Status};
use crate::types::{MapInfo, OptionalInfo, SequenceInfo, TensorInfo, TypeInfo};
use crate::value::{Value, collections, strings, tensors};
use crate::{run, run_async};

/// Each version only appends, so one table serves them all. `ort-sys` declares it up to version 31.
#[repr(C)]
pub struct Api(OrtApi, Version32);

#[repr(C)]
#[allow(non_snake_case)]
struct Version32 {
    EpDevice_GetMemoryCapacity:
        unsafe extern "system" fn(*const OrtEpDevice, OrtDeviceMemoryType, *mut u64, *mut u64) -> OrtStatusPtr,
}

pub static API: Api = Api(VERSION_31, table!(Version32 { not_implemented { EpDevice_GetMemoryCapacity } }));

const VERSION_31: OrtApi = table! {
    OrtApi {
        implemented {
            // Statuses
            CreateStatus: status::create,
            GetErrorCode: status::code,
            GetErrorMessage: status::message,
            ReleaseStatus: release::<Status>,

            // The environment
            CreateEnv: env::create,
            CreateEnvWithCustomLogger: env::create_with_logger,
            CreateEnvWithGlobalThreadPools: env::create_with_threads,
            CreateEnvWithCustomLoggerAndGlobalThreadPools: env::create_with_logger_and_threads,
            CreateEnvWithOptions: env::create_with_options,
            UpdateEnvWithCustomLogLevel: env::set_log_level,
            ReleaseEnv: release_shared::<Env>,
            CreateThreadingOptions: ThreadingOptions::default,
            SetGlobalIntraOpNumThreads: env::set_threads,
            SetGlobalCustomCreateThreadFn: env::set_thread_function,
            ReleaseThreadingOptions: release::<ThreadingOptions>,
            GetBuildInfoString: build_info,

            // Session options
            CreateSessionOptions: SessionOptions::default,
            CloneSessionOptions: SessionOptions::clone,
            SetIntraOpNumThreads: SessionOptions::set_threads,
            DisablePerSessionThreads: SessionOptions::use_global_threads,
            SessionOptionsSetCustomCreateThreadFn: SessionOptions::set_thread_function,
            SetSessionGraphOptimizationLevel: SessionOptions::set_optimization_level,
            SetOptimizedModelFilePath: SessionOptions::set_optimized_model_path,
            SetSessionExecutionMode: SessionOptions::set_execution_mode,
            GetSessionExecutionMode: SessionOptions::execution_mode,
            EnableMemPattern: SessionOptions::set_memory_pattern::<true>,
            DisableMemPattern: SessionOptions::set_memory_pattern::<false>,
            GetMemPatternEnabled: SessionOptions::has_memory_pattern,
            EnableProfiling: SessionOptions::enable_profiling,
            DisableProfiling: SessionOptions::disable_profiling,
            SetSessionLogId: SessionOptions::set_log_id,
            SetSessionLogSeverityLevel: SessionOptions::set_log_level,
            SetUserLoggingFunction: SessionOptions::set_log_function,
            SessionOptionsSetLoadCancellationFlag: SessionOptions::cancel_loading,
            AddFreeDimensionOverride: SessionOptions::fix_denoted_dimension,
            AddFreeDimensionOverrideByName: SessionOptions::fix_named_dimension,
            AddInitializer: SessionOptions::add_initializer,
            AddExternalInitializers: SessionOptions::add_external_initializers,
            AddExternalInitializersFromMemory: SessionOptions::add_data_files,
            AddSessionConfigEntry: SessionOptions::add_entry,
            HasSessionConfigEntry: SessionOptions::has_entry,
            GetSessionConfigEntry: SessionOptions::copy_entry,
            GetSessionOptionsConfigEntries: SessionOptions::entries,
            ReleaseSessionOptions: release::<SessionOptions>,

            // Providers
            GetAvailableProviders: providers::available,
            ReleaseAvailableProviders: providers::release_available,
            SessionOptionsAppendExecutionProvider: providers::append,
            SessionOptionsAppendExecutionProvider_V2: providers::append_devices,
            SessionOptionsAppendExecutionProvider_CUDA: providers::append_cuda,
            SessionOptionsAppendExecutionProvider_CUDA_V2: providers::append_cuda_v2,
            SessionOptionsSetEpSelectionPolicy: providers::set_policy,
            SessionOptionsSetEpSelectionPolicyDelegate: providers::set_delegate,
            SetCurrentGpuDeviceId: providers::set_current_gpu,
            GetCurrentGpuDeviceId: providers::current_gpu,
            CreateCUDAProviderOptions: CudaOptionsV2::new,
            UpdateCUDAProviderOptions: CudaOptionsV2::update,
            UpdateCUDAProviderOptionsWithValue: CudaOptionsV2::set_pointer,
            GetCUDAProviderOptionsByName: CudaOptionsV2::pointer,
            GetCUDAProviderOptionsAsString: CudaOptionsV2::to_text,
            ReleaseCUDAProviderOptions: release::<CudaOptionsV2>,

            // Devices
            GetEpDevices: devices::list,
            GetNumHardwareDevices: devices::count_hardware,
            GetHardwareDevices: devices::list_hardware,
            EpDevice_EpName: EpDevice::provider,
            EpDevice_EpVendor: EpDevice::vendor,
            EpDevice_EpMetadata: EpDevice::metadata,
            EpDevice_EpOptions: EpDevice::options,
            EpDevice_Device: EpDevice::hardware,
            EpDevice_MemoryInfo: EpDevice::memory_info,
            HardwareDevice_Type: HardwareDevice::kind,
            HardwareDevice_VendorId: HardwareDevice::vendor_id,
            HardwareDevice_Vendor: HardwareDevice::vendor,
            HardwareDevice_DeviceId: HardwareDevice::id,
            HardwareDevice_Metadata: HardwareDevice::metadata,

            // Sessions
            CreateSession: session::from_file,
            CreateSessionFromArray: session::from_bytes,
            CreateSessionWithPrepackedWeightsContainer: session::from_file_sharing,
            CreateSessionFromArrayWithPrepackedWeightsContainer: session::from_bytes_sharing,
            CreatePrepackedWeightsContainer: PrepackedWeights::default,
            ReleasePrepackedWeightsContainer: release::<PrepackedWeights>,
            SessionEndProfiling: Session::end_profiling,
            SessionGetProfilingStartTimeNs: Session::profiling_start_time_ns,
            ReleaseSession: release_shared::<Session>,

            // What a session says about its model
            SessionGetInputCount: metadata::count::<Inputs>,
            SessionGetInputName: metadata::name::<Inputs>,
            SessionGetInputTypeInfo: metadata::type_info::<Inputs>,
            SessionGetMemoryInfoForInputs: metadata::memory_infos::<Inputs>,
            SessionGetEpDeviceForInputs: metadata::ep_devices::<Inputs>,
            SessionGetOutputCount: metadata::count::<Outputs>,
            SessionGetOutputName: metadata::name::<Outputs>,
            SessionGetOutputTypeInfo: metadata::type_info::<Outputs>,
            SessionGetMemoryInfoForOutputs: metadata::memory_infos::<Outputs>,
            SessionGetEpDeviceForOutputs: metadata::ep_devices::<Outputs>,
            SessionGetOverridableInitializerCount: metadata::count::<Initializers>,
            SessionGetOverridableInitializerName: metadata::name::<Initializers>,
            SessionGetOverridableInitializerTypeInfo: metadata::type_info::<Initializers>,
            SessionGetModelMetadata: Metadata::of,
            ModelMetadataGetProducerName: Metadata::producer_name,
            ModelMetadataGetGraphName: Metadata::graph_name,
            ModelMetadataGetGraphDescription: Metadata::graph_description,
            ModelMetadataGetDomain: Metadata::domain,
            ModelMetadataGetDescription: Metadata::description,
            ModelMetadataGetVersion: Metadata::version,
            ModelMetadataGetCustomMetadataMapKeys: Metadata::keys,
            ModelMetadataLookupCustomMetadataMap: Metadata::property,
            ReleaseModelMetadata: release::<Metadata>,

            // Runs
            Run: run::run,
            RunAsync: run_async::run_async,
            CreateRunOptions: RunOptions::default,
            RunOptionsSetTerminate: RunOptions::terminate::<true>,
            RunOptionsUnsetTerminate: RunOptions::terminate::<false>,
            RunOptionsEnableProfiling: RunOptions::enable_profiling,
            RunOptionsDisableProfiling: RunOptions::disable_profiling,
            RunOptionsSetRunTag: RunOptions::set_tag,
            RunOptionsGetRunTag: RunOptions::tag,
            RunOptionsSetRunLogVerbosityLevel: RunOptions::set_verbosity,
            RunOptionsGetRunLogVerbosityLevel: RunOptions::verbosity,
            RunOptionsSetRunLogSeverityLevel: RunOptions::set_log_level,
            RunOptionsGetRunLogSeverityLevel: RunOptions::log_level,
            AddRunConfigEntry: RunOptions::add_entry,
            GetRunConfigEntry: RunOptions::entry,
            ReleaseRunOptions: release::<RunOptions>,

            // I/O binding
            CreateIoBinding: Binding::new,
            BindInput: Binding::bind_input,
            BindOutput: Binding::bind_output,
            BindOutputToDevice: Binding::bind_output_to_device,
            ClearBoundInputs: Binding::clear_inputs,
            ClearBoundOutputs: Binding::clear_outputs,
            GetBoundOutputNames: Binding::output_names,
            GetBoundOutputValues: Binding::output_values,
            RunWithBinding: binding::run,
            ReleaseIoBinding: release::<Binding>,

            // Values
            GetValueType: Value::onnx_type,
            IsTensor: Value::is_tensor,
            IsSparseTensor: Value::is_sparse_tensor,
            HasValue: Value::has_value,
            GetTypeInfo: Value::type_info,
            GetTensorTypeAndShape: Value::tensor_info,
            GetTensorElementTypeAndShapeDataReference: Value::type_and_dims,
            GetTensorMemoryInfo: Value::memory_info,
            ReleaseValue: release_shared::<Value>,
            CreateTensorAsOrtValue: tensors::allocate,
            CreateTensorWithDataAsOrtValue: tensors::borrow,
            CreateTensorWithDataAndDeleterAsOrtValue: tensors::adopt,
            GetTensorData: tensors::data,
            GetTensorMutableData: tensors::data,
            GetTensorSizeInBytes: tensors::size_in_bytes,
            TensorAt: tensors::element_at,
            CopyTensors: tensors::copy,
            FillStringTensor: strings::fill,
            FillStringTensorElement: strings::set,
            GetStringTensorDataLength: strings::total_length,
            GetStringTensorContent: strings::copy_all,
            GetStringTensorElementLength: strings::length,
            GetStringTensorElement: strings::copy,
            GetResizedStringTensorElementBuffer: strings::resize,
            CreateValue: collections::create,
            GetValueCount: collections::count,
            GetValue: collections::part,

            // Types
            GetOnnxTypeFromTypeInfo: TypeInfo::onnx_type,
            GetDenotationFromTypeInfo: TypeInfo::denotation,
            CastTypeInfoToTensorInfo: TypeInfo::as_tensor,
            CastTypeInfoToSequenceTypeInfo: TypeInfo::as_sequence,
            CastTypeInfoToMapTypeInfo: TypeInfo::as_map,
            CastTypeInfoToOptionalTypeInfo: TypeInfo::as_optional,
            ReleaseTypeInfo: release::<TypeInfo>,
            GetSequenceElementType: SequenceInfo::element,
            ReleaseSequenceTypeInfo: release::<SequenceInfo>,
            GetMapKeyType: MapInfo::key,
            GetMapValueType: MapInfo::value,
            ReleaseMapTypeInfo: release::<MapInfo>,
            GetOptionalContainedTypeInfo: OptionalInfo::content,
            CreateTensorTypeAndShapeInfo: TensorInfo::default,
            GetTensorElementType: TensorInfo::element,
            TensorTypeAndShape_HasShape: TensorInfo::has_shape,
            GetDimensionsCount: TensorInfo::rank,
            GetDimensions: TensorInfo::dims,
            GetSymbolicDimensions: TensorInfo::names,
            GetTensorShapeElementCount: TensorInfo::element_count,
            SetTensorElementType: TensorInfo::set_element,
            SetDimensions: TensorInfo::set_dims,
            SetSymbolicDimensions: TensorInfo::set_names,
            ReleaseTensorTypeAndShapeInfo: release::<TensorInfo>,

            // Memory
            CreateMemoryInfo: memory::create,
            CreateMemoryInfo_V2: memory::create_v2,
            CreateCpuMemoryInfo: MemoryInfo::cpu,
            CompareMemoryInfo: MemoryInfo::compare,
            MemoryInfoGetName: MemoryInfo::name,
            MemoryInfoGetId: MemoryInfo::id,
            MemoryInfoGetMemType: MemoryInfo::mem_type,
            MemoryInfoGetType: MemoryInfo::allocator_type,
            MemoryInfoGetDeviceType: memory::device_type,
            MemoryInfoGetDeviceMemType: MemoryInfo::device_memory,
            MemoryInfoGetVendorId: MemoryInfo::vendor,
            ReleaseMemoryInfo: release::<MemoryInfo>,
            GetAllocatorWithDefaultOptions: Allocator::host,
            AllocatorAlloc: Allocator::allocate,
            AllocatorFree: Allocator::free,
            AllocatorGetInfo: Allocator::info,
            AllocatorGetStats: Allocator::stats,
            CreateAllocator: memory::allocator_for,
            ReleaseAllocator: memory::release_allocator,
            RegisterAllocator: memory::register,
            CreateAndRegisterAllocator: memory::register_arena,
            CreateAndRegisterAllocatorV2: memory::register_arena_v2,
            UnregisterAllocator: memory::unregister,
            CreateSharedAllocator: memory::create_shared_allocator,
            GetSharedAllocator: memory::shared_allocator,
            CreateArenaCfg: memory::create_arena_config,
            CreateArenaCfgV2: memory::create_arena_config_v2,
            ReleaseArenaCfg: release::<ArenaConfig>,

            // Keys and values
            CreateKeyValuePairs: pairs::create,
            AddKeyValuePair: Pairs::insert,
            RemoveKeyValuePair: Pairs::remove,
            GetKeyValue: Pairs::get,
            GetKeyValuePairs: pairs::list,
            ReleaseKeyValuePairs: release::<Pairs>,

            // The other tables
            GetCompileApi: companions::compile,
            GetModelEditorApi: companions::model_editor,
            GetModelPackageApi: companions::model_package,
            GetInteropApi: companions::interop,
            GetEpApi: companions::execution_provider,
        }

        // These tune what Tegula does not have, or wait for what a run has finished.
        no_effect {
            EnableTelemetryEvents DisableTelemetryEvents SetLanguageProjection SetGlobalInterOpNumThreads
            SetGlobalSpinControl SetGlobalDenormalAsZero SetGlobalIntraOpThreadAffinity
            SetGlobalCustomThreadCreationOptions SetGlobalCustomJoinThreadFn ReleaseSharedAllocator EnableCpuMemArena
            DisableCpuMemArena SetSessionLogVerbosityLevel SetInterOpNumThreads SetDeterministicCompute
            SessionOptionsSetCustomThreadCreationOptions SessionOptionsSetCustomJoinThreadFn SetEpDynamicOptions
            SessionReleaseCapturedGraph SynchronizeBoundInputs SynchronizeBoundOutputs
        }

        absent_providers {
            SessionOptionsAppendExecutionProvider_ROCM SessionOptionsAppendExecutionProvider_OpenVINO
            SessionOptionsAppendExecutionProvider_TensorRT SessionOptionsAppendExecutionProvider_TensorRT_V2
            CreateTensorRTProviderOptions UpdateTensorRTProviderOptions GetTensorRTProviderOptionsAsString
            SessionOptionsAppendExecutionProvider_MIGraphX SessionOptionsAppendExecutionProvider_CANN
            CreateCANNProviderOptions UpdateCANNProviderOptions GetCANNProviderOptionsAsString
            SessionOptionsAppendExecutionProvider_Dnnl CreateDnnlProviderOptions UpdateDnnlProviderOptions
            GetDnnlProviderOptionsAsString CreateROCMProviderOptions UpdateROCMProviderOptions
            GetROCMProviderOptionsAsString UpdateTensorRTProviderOptionsWithValue GetTensorRTProviderOptionsByName
            SessionOptionsAppendExecutionProvider_OpenVINO_V2 SessionOptionsAppendExecutionProvider_VitisAI
            ReleaseTensorRTProviderOptions ReleaseCANNProviderOptions ReleaseDnnlProviderOptions
            ReleaseROCMProviderOptions
        }

        not_implemented {
            // Custom operators
            CreateCustomOpDomain CustomOpDomain_Add AddCustomOpDomain RegisterCustomOpsLibrary
            KernelInfoGetAttribute_float KernelInfoGetAttribute_int64 KernelInfoGetAttribute_string
            KernelContext_GetInputCount KernelContext_GetOutputCount KernelContext_GetInput KernelContext_GetOutput
            ReleaseCustomOpDomain KernelInfoGetAttributeArray_float KernelInfoGetAttributeArray_int64 EnableOrtCustomOps
            KernelContext_GetGPUComputeStream CreateOpAttr ReleaseOpAttr CreateOp InvokeOp ReleaseOp CopyKernelInfo
            ReleaseKernelInfo RegisterCustomOpsLibrary_V2 RegisterCustomOpsUsingFunction KernelInfo_GetInputCount
            KernelInfo_GetOutputCount KernelInfo_GetInputName KernelInfo_GetOutputName KernelInfo_GetInputTypeInfo
            KernelInfo_GetOutputTypeInfo KernelInfoGetAttribute_tensor KernelInfo_GetNodeName KernelInfo_GetLogger
            KernelContext_GetLogger Logger_LogMessage Logger_GetLoggingSeverityLevel KernelInfoGetConstantInput_tensor
            KernelContext_GetAllocator KernelContext_GetResource ShapeInferContext_GetInputCount
            ShapeInferContext_GetInputTypeShape ShapeInferContext_GetAttribute ShapeInferContext_SetOutputTypeShape
            ReadOpAttr KernelContext_ParallelFor KernelContext_GetScratchBuffer KernelInfoGetAllocator
            KernelInfo_GetConfigEntries KernelInfo_GetOperatorDomain KernelInfo_GetOperatorType
            KernelInfo_GetOperatorSinceVersion KernelInfoGetAttributeArray_string KernelContext_GetSyncStream
            KernelContext_GetPreallocatedOutput

            // Sparse and opaque values
            CreateOpaqueValue GetOpaqueValue CreateSparseTensorAsOrtValue FillSparseTensorCoo FillSparseTensorCsr
            FillSparseTensorBlockSparse CreateSparseTensorWithValuesAsOrtValue UseCooIndices UseCsrIndices
            UseBlockSparseIndices GetSparseTensorFormat GetSparseTensorValuesTypeAndShape GetSparseTensorValues
            GetSparseTensorIndicesTypeShape GetSparseTensorIndices

            // LoRA adapters
            CreateLoraAdapter CreateLoraAdapterFromArray ReleaseLoraAdapter RunOptionsAddActiveLoraAdapter

            // Reading and building graphs
            ReleaseValueInfo ReleaseNode ReleaseGraph ReleaseModel GetValueInfoName GetValueInfoTypeInfo
            ValueInfo_GetValueProducer ValueInfo_GetValueNumConsumers ValueInfo_GetValueConsumers
            ValueInfo_GetInitializerValue ValueInfo_GetExternalInitializerInfo ValueInfo_IsRequiredGraphInput
            ValueInfo_IsOptionalGraphInput ValueInfo_IsGraphOutput ValueInfo_IsConstantInitializer
            ValueInfo_IsFromOuterScope Graph_GetName Graph_GetModelPath Graph_GetOnnxIRVersion Graph_GetNumOperatorSets
            Graph_GetOperatorSets Graph_GetNumInputs Graph_GetInputs Graph_GetNumOutputs Graph_GetOutputs
            Graph_GetNumInitializers Graph_GetInitializers Graph_GetNumNodes Graph_GetNodes Graph_GetParentNode
            Graph_GetGraphView Node_GetId Node_GetName Node_GetOperatorType Node_GetDomain Node_GetSinceVersion
            Node_GetNumInputs Node_GetInputs Node_GetNumOutputs Node_GetOutputs Node_GetNumImplicitInputs
            Node_GetImplicitInputs Node_GetNumAttributes Node_GetAttributes Node_GetAttributeByName
            OpAttr_GetTensorAttributeAsOrtValue OpAttr_GetType OpAttr_GetName Node_GetNumSubgraphs Node_GetSubgraphs
            Node_GetGraph Node_GetEpName ReleaseExternalInitializerInfo ExternalInitializerInfo_GetFilePath
            ExternalInitializerInfo_GetFileOffset ExternalInitializerInfo_GetByteSize Graph_GetModelMetadata
            CreateExternalInitializerInfo

            // Plug-in providers, their streams and their compiled models
            GetExecutionProviderApi RegisterExecutionProviderLibrary UnregisterExecutionProviderLibrary
            CreateSyncStreamForEpDevice SyncStream_GetHandle ReleaseSyncStream GetModelCompatibilityForEpDevices
            GetHardwareDeviceEpIncompatibilityDetails DeviceEpIncompatibilityDetails_GetReasonsBitmask
            DeviceEpIncompatibilityDetails_GetNotes DeviceEpIncompatibilityDetails_GetErrorCode
            ReleaseDeviceEpIncompatibilityDetails GetCompatibilityInfoFromModel GetCompatibilityInfoFromModelBytes
            Session_GetEpGraphAssignmentInfo EpAssignedSubgraph_GetEpName EpAssignedSubgraph_GetNodes
            EpAssignedNode_GetName EpAssignedNode_GetDomain EpAssignedNode_GetOperatorType RunOptionsSetSyncStream
            SetPerSessionThreadPoolCallbacks SessionOptionsSetWeightlessSourceModelBuffer
            SessionOptionsSetEpContextDataReadFunc

            // These give null, as in a build of ONNX Runtime without them
            GetTrainingApi GetExperimentalFunction
        }
    }
};
