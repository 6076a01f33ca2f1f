/* The binary interface between a .tflite runtime and its delegates and custom operators.
 *
 * Delegant's host reads this file through cffi, and a plugin compiled against it also loads in LiteRT and
 * TensorFlow Lite. Names are the ones that plugin authors know from there. A plugin links against nothing.
 * The layouts are those of 64-bit Linux. Over the releases, structs have grown only at their ends. */
#ifndef DELEGANT_TFLITE_H
#define DELEGANT_TFLITE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* cffi reads from here on, so nothing before the closing mark may need the preprocessor. */

typedef struct TfLiteContext TfLiteContext;
typedef struct TfLiteDelegate TfLiteDelegate;

typedef enum { kTfLiteOk, kTfLiteError, kTfLiteDelegateError, kTfLiteApplicationError } TfLiteStatus;

/* ---- Tensors ---- */

typedef enum {
  kTfLiteNoType, kTfLiteFloat32, kTfLiteInt32, kTfLiteUInt8, kTfLiteInt64, kTfLiteString, kTfLiteBool,
  kTfLiteInt16, kTfLiteComplex64, kTfLiteInt8, kTfLiteFloat16, kTfLiteFloat64, kTfLiteComplex128,
  kTfLiteUInt64, kTfLiteResource, kTfLiteVariant, kTfLiteUInt32, kTfLiteUInt16, kTfLiteInt4, kTfLiteBFloat16,
  kTfLiteInt2, kTfLiteUInt4, kTfLiteFloat8E4M3FN, kTfLiteFloat8E5M2
} TfLiteType;

typedef enum {
  kTfLiteMemNone,
  kTfLiteMmapRo,            /* A constant. Its data is there from the start. */
  kTfLiteArenaRw,           /* The host's memory. Read its address in invoke, and no earlier. */
  kTfLiteArenaRwPersistent, /* The same, but its contents last from one invoke to the next. */
  kTfLiteDynamic,           /* From malloc. ResizeTensor reallocates it at once, even during invoke. */
  kTfLitePersistentRo       /* From malloc too, and filled during prepare. */
} TfLiteAllocationType;

enum { kTfLiteOptionalTensor = -1, kTfLiteNullBufferHandle = -1 };
typedef int TfLiteBufferHandle;

typedef struct TfLiteIntArray { int size; int data[]; } TfLiteIntArray;
typedef struct TfLiteFloatArray { int size; float data[]; } TfLiteFloatArray;

typedef enum {
  kTfLiteNoQuantization, kTfLiteAffineQuantization, kTfLiteBlockwiseQuantization
} TfLiteQuantizationType;
typedef struct { float scale; int32_t zero_point; } TfLiteQuantizationParams;
typedef struct { TfLiteQuantizationType type; void* params; } TfLiteQuantization;
typedef struct {
  TfLiteFloatArray* scale;
  TfLiteIntArray* zero_point; /* LiteRT stores only one when all are equal. */
  int32_t quantized_dimension;
} TfLiteAffineQuantization;
typedef struct {
  int32_t scale, zero_point; /* Indices of the tensors that hold them. */
  int32_t blocksize, quantized_dimension;
} TfLiteBlockwiseQuantization;

typedef enum { kTfLiteDimDense, kTfLiteDimSparseCSR } TfLiteDimensionType;
typedef struct {
  TfLiteDimensionType format;
  int dense_size;
  TfLiteIntArray *array_segments, *array_indices;
} TfLiteDimensionMetadata;
typedef struct {
  TfLiteIntArray *traversal_order, *block_map;
  TfLiteDimensionMetadata* dim_metadata;
  int dim_metadata_size;
} TfLiteSparsity;

typedef union {
  void* data; char* raw; const char* raw_const; bool* b; float* f; double* f64;
  int8_t* int8; int16_t* i16; int32_t* i32; int64_t* i64;
  uint8_t* uint8; uint16_t* ui16; uint32_t* u32; uint64_t* u64;
} TfLitePtrUnion;

typedef struct TfLiteTensor {
  TfLiteType type;
  TfLitePtrUnion data; /* Strings: an int32 count, count + 1 int32 offsets from the start, then the bytes. */
  TfLiteIntArray* dims;
  TfLiteQuantizationParams params; /* Zeros unless one scale serves the whole tensor. */
  TfLiteAllocationType allocation_type;
  size_t bytes;
  const void* allocation;
  const char* name;
  TfLiteDelegate* delegate; /* The owner of buffer_handle. */
  TfLiteBufferHandle buffer_handle;
  bool data_is_stale; /* The values are behind buffer_handle, and the host must fetch them. */
  bool is_variable;
  TfLiteQuantization quantization;
  TfLiteSparsity* sparsity;
  const TfLiteIntArray* dims_signature;
} TfLiteTensor;

/* ---- Nodes and kernels ---- */

typedef struct TfLiteNode {
  TfLiteIntArray *inputs, *outputs, *intermediates; /* Indices into the context's tensors. */
  TfLiteIntArray* temporaries; /* A kernel may free this in prepare and list the scratch tensors it wants. */
  void* user_data;             /* What init returned. */
  void* builtin_data;          /* A builtin's parameter struct, from those below. */
  const void* custom_initial_data;
  int custom_initial_data_size;
  TfLiteDelegate* delegate;
  bool might_have_side_effect;
} TfLiteNode;

typedef struct TfLiteRegistration {
  /* A custom op gets its options. A delegate's kernel gets a TfLiteDelegateParams, with length 0. */
  void* (*init)(TfLiteContext* context, const char* buffer, size_t length);
  void (*free)(TfLiteContext* context, void* user_data);
  TfLiteStatus (*prepare)(TfLiteContext* context, TfLiteNode* node);
  TfLiteStatus (*invoke)(TfLiteContext* context, TfLiteNode* node);
  const char* (*profiling_string)(const TfLiteContext* context, const TfLiteNode* node);
  int32_t builtin_code;
  const char* custom_name;
  int version;
  /* Leave these zero. Older plugins lack them, so Delegant never reads them. */
  void *registration_external, *async_kernel;
  uint64_t inplace_operator;
} TfLiteRegistration;

/* ---- Delegates ---- */

enum {
  kTfLiteDelegateFlagsNone = 0,
  kTfLiteDelegateFlagsAllowDynamicTensors = 1,
  kTfLiteDelegateFlagsRequirePropagatedShapes = 2,
  kTfLiteDelegateFlagsPerOperatorProfiling = 4,
  kTfLiteDelegateFlagsHintFullyDelegatedToSingleDelegate = 8
};

struct TfLiteDelegate {
  void* data_;
  TfLiteStatus (*Prepare)(TfLiteContext* context, TfLiteDelegate* delegate);
  TfLiteStatus (*CopyFromBufferHandle)(TfLiteContext*, TfLiteDelegate*, TfLiteBufferHandle, TfLiteTensor*);
  TfLiteStatus (*CopyToBufferHandle)(TfLiteContext*, TfLiteDelegate*, TfLiteBufferHandle, TfLiteTensor*);
  void (*FreeBufferHandle)(TfLiteContext*, TfLiteDelegate*, TfLiteBufferHandle*);
  int64_t flags;
  void* opaque_delegate_builder; /* Leave this zero. */
};

typedef struct TfLiteDelegateParams {
  TfLiteDelegate* delegate;
  TfLiteIntArray *nodes_to_replace, *input_tensors, *output_tensors; /* The inputs include constants. */
} TfLiteDelegateParams;

/* A delegate's library exports these two. Returning null from the first means failure. */
TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values,
                                              size_t count, void (*report_error)(const char* message));
void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate);

/* ---- What the host offers ---- */

typedef enum {
  kTfLiteEigenContext, kTfLiteGemmLowpContext, kTfLiteEdgeTpuContext, kTfLiteCpuBackendContext
} TfLiteExternalContextType;
typedef struct TfLiteExternalContext {
  TfLiteExternalContextType type;
  TfLiteStatus (*Refresh)(TfLiteContext* context);
} TfLiteExternalContext;

struct TfLiteContext {
  size_t tensors_size;
  /* The host owns the plan. */
  TfLiteStatus (*GetExecutionPlan)(TfLiteContext*, TfLiteIntArray** plan);
  TfLiteTensor* tensors;
  void* impl_;
  /* The host takes over `shape`, even when it fails. */
  TfLiteStatus (*ResizeTensor)(TfLiteContext*, TfLiteTensor* tensor, TfLiteIntArray* shape);
  void (*ReportError)(TfLiteContext*, const char* format, ...);
  TfLiteStatus (*AddTensors)(TfLiteContext*, int count, int* first_index);
  TfLiteStatus (*GetNodeAndRegistration)(TfLiteContext*, int index, TfLiteNode**, TfLiteRegistration**);
  /* Calls the kernel's init once for each partition. The caller keeps `nodes`. */
  TfLiteStatus (*ReplaceNodeSubsetsWithDelegateKernels)(TfLiteContext*, TfLiteRegistration kernel,
                                                        const TfLiteIntArray* nodes, TfLiteDelegate*);
  int recommended_num_threads;
  TfLiteExternalContext* (*GetExternalContext)(TfLiteContext*, TfLiteExternalContextType);
  void (*SetExternalContext)(TfLiteContext*, TfLiteExternalContextType, TfLiteExternalContext*);
  bool allow_fp32_relax_to_fp16;
  void* profiler;
  /* Null outside microcontroller runtimes, as are GetTensor and GetEvalTensor. */
  void *AllocatePersistentBuffer, *AllocateBufferForEval, *RequestScratchBufferInArena, *GetScratchBuffer,
      *ResizeTensorExplicit;
  /* The host owns the partitions, which last until the next preview. */
  TfLiteStatus (*PreviewDelegatePartitioning)(TfLiteContext*, const TfLiteIntArray* nodes,
                                              TfLiteDelegateParams** partitions, int* count);
  void *GetTensor, *GetEvalTensor;
  TfLiteStatus (*GetModelMetadata)(const TfLiteContext*, const char* name, const char** data, size_t* size);
  TfLiteStatus (*AcquireSubgraphContext)(TfLiteContext*, int subgraph, TfLiteContext** acquired);
  TfLiteStatus (*ReleaseSubgraphContext)(TfLiteContext*, int subgraph);
};

/* ---- Parameters of the builtins. The host fills each from the schema's options table, in order. ---- */

typedef enum { kTfLitePaddingUnknown, kTfLitePaddingSame, kTfLitePaddingValid } TfLitePadding;
typedef enum {
  kTfLiteActNone, kTfLiteActRelu, kTfLiteActReluN1To1, kTfLiteActRelu6, kTfLiteActTanh, kTfLiteActSignBit
} TfLiteFusedActivation;
typedef enum {
  kTfLiteMirrorPaddingUnknown, kTfLiteMirrorPaddingReflect, kTfLiteMirrorPaddingSymmetric
} TfLiteMirrorPaddingMode;
typedef enum {
  kTfLiteRngAlgorithmUnknown, kTfLiteRngAlgorithmDefault, kTfLiteRngAlgorithmPhilox,
  kTfLiteRngAlgorithmThreefry
} TfLiteRngAlgorithm;
/* The remaining enumerations are plain ints here, numbered as in the schema. */

typedef struct {
  TfLitePadding padding; int stride_width, stride_height; TfLiteFusedActivation activation;
  int dilation_width_factor, dilation_height_factor; TfLiteType quantized_bias_type;
} TfLiteConvParams;
typedef struct {
  TfLitePadding padding; int stride_width, stride_height, stride_depth;
  int dilation_width_factor, dilation_height_factor, dilation_depth_factor; TfLiteFusedActivation activation;
} TfLiteConv3DParams;
typedef struct {
  TfLitePadding padding; int stride_width, stride_height, depth_multiplier; TfLiteFusedActivation activation;
  int dilation_width_factor, dilation_height_factor;
} TfLiteDepthwiseConvParams;
typedef struct {
  TfLitePadding padding; int stride_width, stride_height; TfLiteFusedActivation activation;
  TfLiteType quantized_bias_type;
} TfLiteTransposeConvParams;
typedef struct {
  TfLitePadding padding; int stride_width, stride_height, filter_width, filter_height;
  TfLiteFusedActivation activation; int computed[4];
} TfLitePoolParams;
typedef struct {
  TfLiteFusedActivation activation; int weights_format; bool keep_num_dims, asymmetric_quantize_inputs;
  TfLiteType quantized_bias_type;
} TfLiteFullyConnectedParams;
typedef struct { bool adj_x, adj_y, asymmetric_quantize_inputs; } TfLiteBatchMatMulParams;

typedef struct {
  int rank; TfLiteFusedActivation activation; bool asymmetric_quantize_inputs;
} TfLiteSVDFParams;
typedef struct { TfLiteFusedActivation activation; bool asymmetric_quantize_inputs; } TfLiteRNNParams;
typedef struct {
  bool time_major; TfLiteFusedActivation activation; bool asymmetric_quantize_inputs;
} TfLiteSequenceRNNParams;
typedef struct {
  bool time_major; TfLiteFusedActivation activation; bool merge_outputs, asymmetric_quantize_inputs;
} TfLiteBidirectionalSequenceRNNParams;
typedef struct {
  TfLiteFusedActivation activation; float cell_clip, proj_clip; int kernel_type;
  bool asymmetric_quantize_inputs;
} TfLiteLSTMParams;
typedef struct {
  TfLiteFusedActivation activation; float cell_clip, proj_clip;
  bool time_major, asymmetric_quantize_inputs, diagonal_recurrent_tensors;
} TfLiteUnidirectionalSequenceLSTMParams;
typedef struct {
  TfLiteFusedActivation activation; float cell_clip, proj_clip;
  bool merge_outputs, time_major, asymmetric_quantize_inputs;
} TfLiteBidirectionalSequenceLSTMParams;

typedef struct { TfLiteFusedActivation activation; bool pot_scale_int16; } TfLiteAddParams, TfLiteSubParams;
typedef struct { TfLiteFusedActivation activation; } TfLiteMulParams, TfLiteDivParams, TfLiteL2NormParams;
typedef struct { float beta; } TfLiteSoftmaxParams;
typedef struct { float alpha; } TfLiteLeakyReluParams;
typedef struct { bool approximate; } TfLiteGeluParams;
typedef struct { int radius; float bias, alpha, beta; } TfLiteLocalResponseNormParams;
typedef struct { float min, max; int num_bits; bool narrow_range; } TfLiteFakeQuantParams;
typedef struct { bool keep_dims; } TfLiteReducerParams;
typedef struct { bool exclusive, reverse; } TfLiteCumsumParams;
typedef struct { TfLiteType output_type; } TfLiteArgMaxParams, TfLiteArgMinParams;
typedef struct { TfLiteType in_data_type, out_data_type; } TfLiteCastParams;
typedef struct { int num_boundaries; const float* boundaries; } TfLiteBucketizeParams;
typedef struct { int seed, seed2; } TfLiteRandomParams;
typedef struct { int reduce_function; } TfLiteReduceWindowParams;

typedef struct { int axis; TfLiteFusedActivation activation; } TfLiteConcatenationParams;
typedef struct {
  bool align_corners, half_pixel_centers;
} TfLiteResizeBilinearParams, TfLiteResizeNearestNeighborParams;
typedef struct { int32_t shape[8]; int num_dimensions; } TfLiteReshapeParams;
typedef struct { int32_t squeeze_dims[8]; int num_squeeze_dims; } TfLiteSqueezeParams;
typedef struct { int block_size; } TfLiteSpaceToDepthParams, TfLiteDepthToSpaceParams;
typedef struct { int axis, batch_dims; } TfLiteGatherParams;
typedef struct { int num_splits; } TfLiteSplitParams, TfLiteSplitVParams;
typedef struct {
  int begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask; bool offset;
} TfLiteStridedSliceParams;
typedef struct { int values_count, axis; } TfLitePackParams;
typedef struct { int num, axis; } TfLiteUnpackParams;
typedef struct { int axis; } TfLiteOneHotParams;
typedef struct { TfLiteMirrorPaddingMode mode; } TfLiteMirrorPaddingParams;
typedef struct { int seq_dim, batch_dim; } TfLiteReverseSequenceParams;
typedef struct { TfLiteType out_type; } TfLiteShapeParams;
typedef struct { TfLiteType index_out_type; } TfLiteUniqueParams;
typedef struct { bool validate_indices; } TfLiteSparseToDenseParams;
typedef struct { int type; } TfLiteLSHProjectionParams;
typedef struct { int ngram_size, max_skip_size; bool include_all_ngrams; } TfLiteSkipGramParams;
typedef struct { int combiner; } TfLiteEmbeddingLookupSparseParams;

typedef struct { int then_subgraph_index, else_subgraph_index; } TfLiteIfParams;
typedef struct { int cond_subgraph_index, body_subgraph_index; } TfLiteWhileParams;
typedef struct { int init_subgraph_index; } TfLiteCallOnceParams;
typedef struct { int table_id; TfLiteType key_dtype, value_dtype; } TfLiteHashtableParams;
typedef struct { const char *container, *shared_name; } TfLiteVarHandleParams;

typedef struct { int64_t dimension; } TfLiteStablehloConcatenateParams;
typedef struct { TfLiteRngAlgorithm algorithm; } TfLiteStablehloRngBitGeneratorParams;
typedef struct { int32_t branch_subgraph_indices[20]; uint32_t num_branches; } TfLiteStablehloCaseParams;
typedef struct {
  int64_t edge_padding_low[8], edge_padding_high[8], interior_padding[8];
} TfLiteStablehloPadParams;
typedef struct {
  int64_t window_dimensions[8], window_strides[8], base_dilations[8], window_dilations[8], padding[16];
  int body_subgraph_index;
} TfLiteStablehloReduceWindowParams;
typedef struct {
  int64_t offset_dims[8]; int num_offset_dims;
  int64_t collapsed_slice_dims[8]; int num_collapsed_slice_dims;
  int64_t start_index_map[8]; int num_start_index_map;
  int64_t index_vector_dim;
  int64_t slice_sizes[8]; int num_slice_sizes;
  bool indices_are_sorted;
} TfLiteStablehloGatherParams;
typedef struct {
  bool indices_are_sorted;
  int64_t update_window_dims[8]; int num_update_window_dims;
  int64_t inserted_window_dims[8]; int num_inserted_window_dims;
  int64_t scatter_dims_to_operand_dims[8]; int num_scatter_dims_to_operand_dims;
  int64_t index_vector_dim; bool unique_indices; int update_computation_subgraph_index;
} TfLiteStablehloScatterParams;
typedef struct {
  const char* name; int32_t subgraph_index, version; const uint8_t* attributes; size_t attributes_size;
} TfLiteStablehloCompositeParams;

/* cffi reads up to here. The host takes the operators' numbers from its schema tables. */

typedef enum {
  kTfLiteBuiltinAdd, kTfLiteBuiltinAveragePool2d, kTfLiteBuiltinConcatenation, kTfLiteBuiltinConv2d,
  kTfLiteBuiltinDepthwiseConv2d, kTfLiteBuiltinDepthToSpace, kTfLiteBuiltinDequantize,
  kTfLiteBuiltinEmbeddingLookup, kTfLiteBuiltinFloor, kTfLiteBuiltinFullyConnected,
  kTfLiteBuiltinHashtableLookup, kTfLiteBuiltinL2Normalization, kTfLiteBuiltinL2Pool2d,
  kTfLiteBuiltinLocalResponseNormalization, kTfLiteBuiltinLogistic, kTfLiteBuiltinLshProjection,
  kTfLiteBuiltinLstm, kTfLiteBuiltinMaxPool2d, kTfLiteBuiltinMul, kTfLiteBuiltinRelu, kTfLiteBuiltinReluN1To1,
  kTfLiteBuiltinRelu6, kTfLiteBuiltinReshape, kTfLiteBuiltinResizeBilinear, kTfLiteBuiltinRnn,
  kTfLiteBuiltinSoftmax, kTfLiteBuiltinSpaceToDepth, kTfLiteBuiltinSvdf, kTfLiteBuiltinTanh,
  kTfLiteBuiltinConcatEmbeddings, kTfLiteBuiltinSkipGram, kTfLiteBuiltinCall, kTfLiteBuiltinCustom,
  kTfLiteBuiltinEmbeddingLookupSparse, kTfLiteBuiltinPad, kTfLiteBuiltinUnidirectionalSequenceRnn,
  kTfLiteBuiltinGather, kTfLiteBuiltinBatchToSpaceNd, kTfLiteBuiltinSpaceToBatchNd, kTfLiteBuiltinTranspose,
  kTfLiteBuiltinMean, kTfLiteBuiltinSub, kTfLiteBuiltinDiv, kTfLiteBuiltinSqueeze,
  kTfLiteBuiltinUnidirectionalSequenceLstm, kTfLiteBuiltinStridedSlice,
  kTfLiteBuiltinBidirectionalSequenceRnn, kTfLiteBuiltinExp, kTfLiteBuiltinTopkV2, kTfLiteBuiltinSplit,
  kTfLiteBuiltinLogSoftmax, kTfLiteBuiltinDelegate, kTfLiteBuiltinBidirectionalSequenceLstm,
  kTfLiteBuiltinCast, kTfLiteBuiltinPrelu, kTfLiteBuiltinMaximum, kTfLiteBuiltinArgMax, kTfLiteBuiltinMinimum,
  kTfLiteBuiltinLess, kTfLiteBuiltinNeg, kTfLiteBuiltinPadv2, kTfLiteBuiltinGreater,
  kTfLiteBuiltinGreaterEqual, kTfLiteBuiltinLessEqual, kTfLiteBuiltinSelect, kTfLiteBuiltinSlice,
  kTfLiteBuiltinSin, kTfLiteBuiltinTransposeConv, kTfLiteBuiltinSparseToDense, kTfLiteBuiltinTile,
  kTfLiteBuiltinExpandDims, kTfLiteBuiltinEqual, kTfLiteBuiltinNotEqual, kTfLiteBuiltinLog, kTfLiteBuiltinSum,
  kTfLiteBuiltinSqrt, kTfLiteBuiltinRsqrt, kTfLiteBuiltinShape, kTfLiteBuiltinPow, kTfLiteBuiltinArgMin,
  kTfLiteBuiltinFakeQuant, kTfLiteBuiltinReduceProd, kTfLiteBuiltinReduceMax, kTfLiteBuiltinPack,
  kTfLiteBuiltinLogicalOr, kTfLiteBuiltinOneHot, kTfLiteBuiltinLogicalAnd, kTfLiteBuiltinLogicalNot,
  kTfLiteBuiltinUnpack, kTfLiteBuiltinReduceMin, kTfLiteBuiltinFloorDiv, kTfLiteBuiltinReduceAny,
  kTfLiteBuiltinSquare, kTfLiteBuiltinZerosLike, kTfLiteBuiltinFill, kTfLiteBuiltinFloorMod,
  kTfLiteBuiltinRange, kTfLiteBuiltinResizeNearestNeighbor, kTfLiteBuiltinLeakyRelu,
  kTfLiteBuiltinSquaredDifference, kTfLiteBuiltinMirrorPad, kTfLiteBuiltinAbs, kTfLiteBuiltinSplitV,
  kTfLiteBuiltinUnique, kTfLiteBuiltinCeil, kTfLiteBuiltinReverseV2, kTfLiteBuiltinAddN,
  kTfLiteBuiltinGatherNd, kTfLiteBuiltinCos, kTfLiteBuiltinWhere, kTfLiteBuiltinRank, kTfLiteBuiltinElu,
  kTfLiteBuiltinReverseSequence, kTfLiteBuiltinMatrixDiag, kTfLiteBuiltinQuantize,
  kTfLiteBuiltinMatrixSetDiag, kTfLiteBuiltinRound, kTfLiteBuiltinHardSwish, kTfLiteBuiltinIf,
  kTfLiteBuiltinWhile, kTfLiteBuiltinNonMaxSuppressionV4, kTfLiteBuiltinNonMaxSuppressionV5,
  kTfLiteBuiltinScatterNd, kTfLiteBuiltinSelectV2, kTfLiteBuiltinDensify, kTfLiteBuiltinSegmentSum,
  kTfLiteBuiltinBatchMatmul, kTfLiteBuiltinPlaceholderForGreaterOpCodes, kTfLiteBuiltinCumsum,
  kTfLiteBuiltinCallOnce, kTfLiteBuiltinBroadcastTo, kTfLiteBuiltinRfft2d, kTfLiteBuiltinConv3d,
  kTfLiteBuiltinImag, kTfLiteBuiltinReal, kTfLiteBuiltinComplexAbs, kTfLiteBuiltinHashtable,
  kTfLiteBuiltinHashtableFind, kTfLiteBuiltinHashtableImport, kTfLiteBuiltinHashtableSize,
  kTfLiteBuiltinReduceAll, kTfLiteBuiltinConv3dTranspose, kTfLiteBuiltinVarHandle, kTfLiteBuiltinReadVariable,
  kTfLiteBuiltinAssignVariable, kTfLiteBuiltinBroadcastArgs, kTfLiteBuiltinRandomStandardNormal,
  kTfLiteBuiltinBucketize, kTfLiteBuiltinRandomUniform, kTfLiteBuiltinMultinomial, kTfLiteBuiltinGelu,
  kTfLiteBuiltinDynamicUpdateSlice, kTfLiteBuiltinRelu0To1, kTfLiteBuiltinUnsortedSegmentProd,
  kTfLiteBuiltinUnsortedSegmentMax, kTfLiteBuiltinUnsortedSegmentSum, kTfLiteBuiltinAtan2,
  kTfLiteBuiltinUnsortedSegmentMin, kTfLiteBuiltinSign, kTfLiteBuiltinBitcast, kTfLiteBuiltinBitwiseXor,
  kTfLiteBuiltinRightShift, kTfLiteBuiltinStablehloLogistic, kTfLiteBuiltinStablehloAdd,
  kTfLiteBuiltinStablehloDivide, kTfLiteBuiltinStablehloMultiply, kTfLiteBuiltinStablehloMaximum,
  kTfLiteBuiltinStablehloReshape, kTfLiteBuiltinStablehloClamp, kTfLiteBuiltinStablehloConcatenate,
  kTfLiteBuiltinStablehloBroadcastInDim, kTfLiteBuiltinStablehloConvolution, kTfLiteBuiltinStablehloSlice,
  kTfLiteBuiltinStablehloCustomCall, kTfLiteBuiltinStablehloReduce, kTfLiteBuiltinStablehloAbs,
  kTfLiteBuiltinStablehloAnd, kTfLiteBuiltinStablehloCosine, kTfLiteBuiltinStablehloExponential,
  kTfLiteBuiltinStablehloFloor, kTfLiteBuiltinStablehloLog, kTfLiteBuiltinStablehloMinimum,
  kTfLiteBuiltinStablehloNegate, kTfLiteBuiltinStablehloOr, kTfLiteBuiltinStablehloPower,
  kTfLiteBuiltinStablehloRemainder, kTfLiteBuiltinStablehloRsqrt, kTfLiteBuiltinStablehloSelect,
  kTfLiteBuiltinStablehloSubtract, kTfLiteBuiltinStablehloTanh, kTfLiteBuiltinStablehloScatter,
  kTfLiteBuiltinStablehloCompare, kTfLiteBuiltinStablehloConvert, kTfLiteBuiltinStablehloDynamicSlice,
  kTfLiteBuiltinStablehloDynamicUpdateSlice, kTfLiteBuiltinStablehloPad, kTfLiteBuiltinStablehloIota,
  kTfLiteBuiltinStablehloDotGeneral, kTfLiteBuiltinStablehloReduceWindow, kTfLiteBuiltinStablehloSort,
  kTfLiteBuiltinStablehloWhile, kTfLiteBuiltinStablehloGather, kTfLiteBuiltinStablehloTranspose,
  kTfLiteBuiltinDilate, kTfLiteBuiltinStablehloRngBitGenerator, kTfLiteBuiltinReduceWindow,
  kTfLiteBuiltinStablehloComposite, kTfLiteBuiltinStablehloShiftLeft, kTfLiteBuiltinStablehloCbrt,
  kTfLiteBuiltinStablehloCase
} TfLiteBuiltinOperator;

/* ---- Conveniences for plugins ---- */

/* What init returns when it fails. */
static inline void* TfLiteKernelInitFailed(void) { return (void*)-1; }

static inline TfLiteIntArray* TfLiteIntArrayCreate(int size) {
  TfLiteIntArray* array = (TfLiteIntArray*)malloc(sizeof(TfLiteIntArray) + sizeof(int) * (size_t)size);
  if (array) array->size = size;
  return array;
}

static inline TfLiteIntArray* TfLiteIntArrayCopy(const TfLiteIntArray* source) {
  TfLiteIntArray* copy = TfLiteIntArrayCreate(source->size);
  if (copy) memcpy(copy->data, source->data, sizeof(int) * (size_t)source->size);
  return copy;
}

static inline bool TfLiteIntArrayEqual(const TfLiteIntArray* a, const TfLiteIntArray* b) {
  return a->size == b->size && !memcmp(a->data, b->data, sizeof(int) * (size_t)a->size);
}

static inline void TfLiteIntArrayFree(TfLiteIntArray* array) { free(array); }

/* Unless `condition` holds, reports a printf-style message and fails the calling function. */
#define TF_LITE_ENSURE_MSG(context, condition, ...) \
  do {                                              \
    if (!(condition)) {                             \
      (context)->ReportError(context, __VA_ARGS__); \
      return kTfLiteError;                          \
    }                                               \
  } while (0)

#ifdef __cplusplus
}
#endif
#endif
