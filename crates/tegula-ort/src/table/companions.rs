//! The tables that `OrtApi` leads to. Nothing in them is implemented, but some bindings read them all as they start.
//!
//! `ort-sys` declares only parts of them. Their entries take no arguments here, which the calling convention of every
//! 64-bit system allows.

use ort_sys::*;

use crate::ffi::{Failure, Pointer};
use crate::status::Status;

type Entry = extern "system" fn() -> OrtStatusPtr;

/// More entries than any of the tables has, so that those of later versions are there too.
const LENGTH: usize = 128;

/// For an entry that returns a pointer, or nothing. The lists mark those with `?`.
extern "system" fn null() -> OrtStatusPtr {
    OrtStatusPtr::default()
}

const fn padded(known: &[Entry], later: Entry) -> [Entry; LENGTH] {
    let mut entries = [later; LENGTH];
    entries.split_at_mut(known.len()).0.copy_from_slice(known);
    entries
}

macro_rules! not_implemented {
    ($name:expr) => {{
        extern "system" fn entry() -> OrtStatusPtr {
            OrtStatusPtr::failure(Status::not_implemented($name))
        }
        entry
    }};
}

macro_rules! entries {
    ([$($done:expr,)*]) => { [$($done),*] };
    ([$($done:expr,)*] $name:ident? $($rest:tt)*) => { entries!([$($done,)* null,] $($rest)*) };
    ([$($done:expr,)*] $name:ident $($rest:tt)*) => {
        entries!([$($done,)* not_implemented!(stringify!($name)),] $($rest)*)
    };
}

macro_rules! companion {
    ($getter:ident: $table:ident $($names:tt)*) => {
        pub fn $getter() -> Pointer<$table> {
            static TABLE: [Entry; LENGTH] = padded(&entries!([] $($names)*), not_implemented!(stringify!($table)));
            Pointer(TABLE.as_ptr().cast())
        }
    };
}

companion! {
    compile: OrtCompileApi
    ReleaseModelCompilationOptions? CreateModelCompilationOptionsFromSessionOptions
    ModelCompilationOptions_SetInputModelPath ModelCompilationOptions_SetInputModelFromBuffer
    ModelCompilationOptions_SetOutputModelPath ModelCompilationOptions_SetOutputModelExternalInitializersFile
    ModelCompilationOptions_SetOutputModelBuffer ModelCompilationOptions_SetEpContextEmbedMode CompileModel
    ModelCompilationOptions_SetFlags ModelCompilationOptions_SetEpContextBinaryInformation
    ModelCompilationOptions_SetGraphOptimizationLevel ModelCompilationOptions_SetOutputModelWriteFunc
    ModelCompilationOptions_SetOutputModelGetInitializerLocationFunc
}

companion! {
    model_editor: OrtModelEditorApi
    CreateTensorTypeInfo CreateSparseTensorTypeInfo CreateMapTypeInfo CreateSequenceTypeInfo CreateOptionalTypeInfo
    CreateValueInfo CreateNode CreateGraph SetGraphInputs SetGraphOutputs AddInitializerToGraph AddNodeToGraph
    CreateModel AddGraphToModel CreateSessionFromModel CreateModelEditorSession CreateModelEditorSessionFromArray
    SessionGetOpsetForDomain ApplyModelToModelEditorSession FinalizeModelEditorSession
}

companion! {
    model_package: OrtModelPackageApi
    CreateModelPackageOptionsFromSessionOptions ReleaseModelPackageOptions? CreateModelPackageContext
    ReleaseModelPackageContext? ModelPackage_GetSchemaVersion ModelPackage_GetComponentCount
    ModelPackage_GetComponentNames ModelPackage_GetVariantCount ModelPackage_GetVariantNames
    ModelPackage_GetVariantEpName ModelPackage_ResolveStringRef SelectComponent ReleaseModelPackageComponentContext?
    ModelPackageComponent_GetSelectedVariantName ModelPackageComponent_GetSelectedVariantFolderPath CreateSession
}

companion! {
    interop: OrtInteropApi
    CreateExternalResourceImporterForDevice ReleaseExternalResourceImporter? CanImportMemory ImportMemory
    ReleaseExternalMemoryHandle? CreateTensorFromMemory CanImportSemaphore ImportSemaphore
    ReleaseExternalSemaphoreHandle? WaitSemaphore SignalSemaphore
}

companion! {
    execution_provider: OrtEpApi
    CreateEpDevice ReleaseEpDevice? EpGraphSupportInfo_AddNodesToFuse EpGraphSupportInfo_AddSingleNode
    NodeComputeContext_NodeName? EpDevice_AddAllocatorInfo MemoryInfo_GetMemoryDevice? Value_GetMemoryDevice?
    MemoryDevice_AreEqual? MemoryDevice_GetDeviceType? MemoryDevice_GetMemoryType? MemoryDevice_GetVendorId?
    MemoryDevice_GetDeviceId? SyncStream_GetImpl? SyncStream_GetSyncId? GetSyncIdForLastWaitOnSyncStream?
    CreateHardwareDevice ReleaseHardwareDevice? CreateKernelRegistry ReleaseKernelRegistry? KernelRegistry_AddKernel
    CreateKernelDefBuilder ReleaseKernelDefBuilder? KernelDefBuilder_SetOperatorType KernelDefBuilder_SetDomain
    KernelDefBuilder_SetSinceVersion KernelDefBuilder_SetExecutionProvider KernelDefBuilder_SetInputMemType
    KernelDefBuilder_SetOutputMemType KernelDefBuilder_AddTypeConstraint KernelDefBuilder_AddInputOutputAliases
    KernelDefBuilder_AddInputOutputMutableAliases KernelDefBuilder_Build ReleaseKernelDef? KernelDef_GetOperatorType?
    KernelDef_GetDomain? KernelDef_GetSinceVersion KernelDef_GetExecutionProvider? KernelDef_GetInputMemType
    KernelDef_GetOutputMemType GetTensorDataType EpGraphSupportInfo_LookUpKernel
    SharedPrePackedWeightCache_StoreWeightData KernelInfo_GetEp DeviceEpIncompatibilityDetails_SetDetails CreateIfKernel
    CreateLoopKernel CreateScanKernel ReleaseKernelImpl? GetEnvConfigEntries
}
