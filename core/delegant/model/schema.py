"""The format's tables, described once for the reader, the writer and the C interface.

A field is `name:type` or `name:type=default`, in slot order; `-` is a retired slot, and a union takes
two slots. `[type]` is a vector. A table that a union names and that is not listed has no fields.
"""

from functools import cache
from typing import Any, NamedTuple

from delegant.model.enums import ENUMS, UNIONS, WIDE_ENUMS

SCALARS = {
    "bool": "?", "i8": "b", "u8": "B", "u16": "H", "i32": "i", "u32": "I", "i64": "q", "u64": "Q", "f32": "f",
}  # fmt: skip

_ACT = "fused_activation_function:ActivationFunctionType"
_ASYMMETRIC = "asymmetric_quantize_inputs:bool"
_STRIDES = "padding:Padding stride_w:i32 stride_h:i32"
_DILATIONS = "dilation_w_factor:i32=1 dilation_h_factor:i32=1"
_BIAS = "quantized_bias_type:TensorType"
_CELL = f"{_ACT} cell_clip:f32 proj_clip:f32"

TABLES = {
    "Model": """version:u32 operator_codes:[OperatorCode] subgraphs:[SubGraph] description:string
        buffers:[Buffer] metadata_buffer:[i32] metadata:[Metadata] signature_defs:[SignatureDef]
        external_buffer_groups:[ExternalBufferGroup] external_buffers:[ExternalBuffer]""",
    "OperatorCode": "deprecated_builtin_code:i8 custom_code:string version:i32=1 builtin_code:i32",
    "SubGraph": """tensors:[Tensor] inputs:[i32] outputs:[i32] operators:[Operator] name:string
        debug_metadata_index:i32=-1""",
    "Operator": """opcode_index:u32 inputs:[i32] outputs:[i32] builtin_options:BuiltinOptions
        custom_options:[u8] custom_options_format:CustomOptionsFormat mutating_variable_inputs:[bool]
        intermediates:[i32] large_custom_options_offset:u64 large_custom_options_size:u64
        builtin_options_2:BuiltinOptions2 debug_metadata_index:i32=-1""",
    "Tensor": """shape:[i32] type:TensorType buffer:u32 name:string quantization:QuantizationParameters
        is_variable:bool sparsity:SparsityParameters shape_signature:[i32] has_rank:bool
        variant_tensors:[VariantSubType] external_buffer:u32""",
    "VariantSubType": "shape:[i32] type:TensorType has_rank:bool",
    "QuantizationParameters": """min:[f32] max:[f32] scale:[f32] zero_point:[i64] details:QuantizationDetails
        quantized_dimension:i32""",
    "CustomQuantization": "custom:[u8]",
    "BlockwiseQuantization": "scales:i32 zero_points:i32 block_size:i32 block_shape:[i32]",
    "MultiAxisQuantization": "scales:i32 zero_points:i32 block_size:i32 quantized_dimensions:[i32]",
    "SparsityParameters": "traversal_order:[i32] block_map:[i32] dim_metadata:[DimensionMetadata]",
    "DimensionMetadata": """format:DimensionType dense_size:i32 array_segments:SparseIndexVector
        array_indices:SparseIndexVector""",
    "Int32Vector": "values:[i32]",
    "Uint16Vector": "values:[u16]",
    "Uint8Vector": "values:[u8]",
    "Buffer": "data:[u8] offset:u64 size:u64",
    "ExternalBufferGroup": "name:string",
    "ExternalBuffer": "id:u32 group:u32 offset:u64 length:u64 packing:string",
    "Metadata": "name:string buffer:u32",
    "TensorMap": "name:string tensor_index:u32",
    "SignatureDef": "inputs:[TensorMap] outputs:[TensorMap] signature_key:string - subgraph_index:u32",
    "Conv2DOptions": f"{_STRIDES} {_ACT} {_DILATIONS} {_BIAS}",
    "Conv3DOptions": f"""padding:Padding stride_d:i32 stride_w:i32 stride_h:i32 {_ACT}
        dilation_d_factor:i32=1 {_DILATIONS}""",
    "DepthwiseConv2DOptions": f"{_STRIDES} depth_multiplier:i32 {_ACT} {_DILATIONS}",
    "TransposeConvOptions": f"{_STRIDES} {_ACT} {_BIAS}",
    "Pool2DOptions": f"{_STRIDES} filter_width:i32 filter_height:i32 {_ACT}",
    "FullyConnectedOptions": f"""{_ACT} weights_format:FullyConnectedOptionsWeightsFormat keep_num_dims:bool
        {_ASYMMETRIC} {_BIAS} quant_spec:[u8]""",
    "BatchMatMulOptions": f"adj_x:bool adj_y:bool {_ASYMMETRIC}",
    "SVDFOptions": f"rank:i32 {_ACT} {_ASYMMETRIC}",
    "RNNOptions": f"{_ACT} {_ASYMMETRIC}",
    "SequenceRNNOptions": f"time_major:bool {_ACT} {_ASYMMETRIC}",
    "BidirectionalSequenceRNNOptions": f"time_major:bool {_ACT} merge_outputs:bool {_ASYMMETRIC}",
    "LSTMOptions": f"{_CELL} kernel_type:LSTMKernelType {_ASYMMETRIC}",
    "UnidirectionalSequenceLSTMOptions": f"""{_CELL} time_major:bool {_ASYMMETRIC}
        diagonal_recurrent_tensors:bool""",
    "BidirectionalSequenceLSTMOptions": f"{_CELL} merge_outputs:bool time_major:bool=1 {_ASYMMETRIC}",
    "AddOptions": f"{_ACT} pot_scale_int16:bool=1",
    "SubOptions": f"{_ACT} pot_scale_int16:bool=1",
    "MulOptions": _ACT,
    "DivOptions": _ACT,
    "L2NormOptions": _ACT,
    "ConcatenationOptions": f"axis:i32 {_ACT}",
    "SoftmaxOptions": "beta:f32",
    "LeakyReluOptions": "alpha:f32",
    "GeluOptions": "approximate:bool",
    "LocalResponseNormalizationOptions": "radius:i32 bias:f32 alpha:f32 beta:f32",
    "ResizeBilinearOptions": "- - align_corners:bool half_pixel_centers:bool",
    "ResizeNearestNeighborOptions": "align_corners:bool half_pixel_centers:bool",
    "ConcatEmbeddingsOptions": """num_channels:i32 num_columns_per_channel:[i32]
        embedding_dim_per_channel:[i32]""",
    "LSHProjectionOptions": "type:LSHProjectionType",
    "SkipGramOptions": "ngram_size:i32 max_skip_size:i32 include_all_ngrams:bool",
    "EmbeddingLookupSparseOptions": "combiner:CombinerType",
    "ReshapeOptions": "new_shape:[i32]",
    "SqueezeOptions": "squeeze_dims:[i32]",
    "SpaceToDepthOptions": "block_size:i32",
    "DepthToSpaceOptions": "block_size:i32",
    "GatherOptions": "axis:i32 batch_dims:i32",
    "ReducerOptions": "keep_dims:bool",
    "SplitOptions": "num_splits:i32",
    "SplitVOptions": "num_splits:i32",
    "StridedSliceOptions": """begin_mask:i32 end_mask:i32 ellipsis_mask:i32 new_axis_mask:i32
        shrink_axis_mask:i32 offset:bool""",
    "CastOptions": "in_data_type:TensorType out_data_type:TensorType",
    "ArgMaxOptions": "output_type:TensorType",
    "ArgMinOptions": "output_type:TensorType",
    "ShapeOptions": "out_type:TensorType",
    "UniqueOptions": "idx_out_type:TensorType=2",
    "SparseToDenseOptions": "validate_indices:bool",
    "FakeQuantOptions": "min:f32 max:f32 num_bits:i32 narrow_range:bool",
    "PackOptions": "values_count:i32 axis:i32",
    "UnpackOptions": "num:i32 axis:i32",
    "OneHotOptions": "axis:i32",
    "MirrorPadOptions": "mode:MirrorPadMode",
    "ReverseSequenceOptions": "seq_dim:i32 batch_dim:i32",
    "CumsumOptions": "exclusive:bool reverse:bool",
    "BucketizeOptions": "boundaries:[f32]",
    "RandomOptions": "seed:i64 seed2:i64",
    "CallOptions": "subgraph:u32",
    "CallOnceOptions": "init_subgraph_index:i32",
    "IfOptions": "then_subgraph_index:i32 else_subgraph_index:i32",
    "WhileOptions": "cond_subgraph_index:i32 body_subgraph_index:i32",
    "HashtableOptions": "table_id:i32 key_dtype:TensorType value_dtype:TensorType",
    "VarHandleOptions": "container:string shared_name:string",
    "ReduceWindowOptions": "reduce_function:ReduceWindowFunction",
    "StableHLOCompositeOptions": """name:string decomposition_subgraph_index:i32 composite_attributes:[u8]
        composite_attributes_format:CustomOptionsFormat version:i32""",
    "StablehloBroadcastInDimOptions": "broadcast_dimensions:[i64]",
    "StablehloCaseOptions": "branch_subgraph_indices:[i32]",
    "StablehloCompareOptions": """comparison_direction:StablehloComparisonDirection
        compare_type:StablehloComparisonType""",
    "StablehloConcatenateOptions": "dimension:i64",
    "StablehloConvolutionOptions": """window_strides:[i64] padding:[i64] lhs_dilation:[i64] rhs_dilation:[i64]
        window_reversal:[bool] input_batch_dimension:i64 input_feature_dimension:i64
        input_spatial_dimensions:[i64] kernel_input_feature_dimension:i64 kernel_output_feature_dimension:i64
        kernel_spatial_dimensions:[i64] output_batch_dimension:i64 output_feature_dimension:i64
        output_spatial_dimensions:[i64] feature_group_count:i64 batch_group_count:i64
        precision_config:[StablehloPrecisionConfig]""",
    "StablehloCustomCallOptions": """call_target_name:string has_side_effect:bool backend_config:string
        api_version:i32 called_computations:[i32] custom_attributes:[u8]""",
    "StablehloDotGeneralOptions": """lhs_batching_dimensions:[i64] rhs_batching_dimensions:[i64]
        lhs_contracting_dimensions:[i64] rhs_contracting_dimensions:[i64]
        precision_config:[StablehloPrecisionConfig]""",
    "StablehloDynamicSliceOptions": "slice_sizes:[i64]",
    "StablehloGatherOptions": """offset_dims:[i64] collapsed_slice_dims:[i64] start_index_map:[i64]
        index_vector_dim:i64 slice_sizes:[i64] indices_are_sorted:bool""",
    "StablehloIotaOptions": "iota_dimension:i64",
    "StablehloPadOptions": "edge_padding_low:[i64] edge_padding_high:[i64] interior_padding:[i64]",
    "StablehloReduceOptions": "dimensions:[i64] body_subgraph_index:i32",
    "StablehloReduceWindowOptions": """window_dimensions:[i64] window_strides:[i64] base_dilations:[i64]
        window_dilations:[i64] padding:[i64] body_subgraph_index:i32""",
    "StablehloRngBitGeneratorOptions": "algorithm:RngAlgorithm",
    "StablehloScatterOptions": """indices_are_sorted:bool update_window_dims:[i64] inserted_window_dims:[i64]
        scatter_dims_to_operand_dims:[i64] index_vector_dim:i64 unique_indices:bool
        update_computation_subgraph_index:i32""",
    "StablehloSliceOptions": "start_indices:[i64] limit_indices:[i64] strides:[i64]",
    "StablehloSortOptions": "dimension:i64 is_stable:bool comparator_subgraph_index:i32",
    "StablehloTransposeOptions": "permutation:[i64]",
    "StablehloWhileOptions": "cond_subgraph_index:i32 body_subgraph_index:i32",
}

# Operators whose options table is not simply named after them.
_SHARED_OPTIONS = {
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "ReducerOptions": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "RandomOptions": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "L2NormOptions": "L2_NORMALIZATION",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
}
_OPTIONS_BY_NAME = {name.upper().removesuffix("OPTIONS"): name for name in TABLES if name.endswith("Options")}

BUILTIN_OPS = ENUMS["BuiltinOperator"]
OPTIONS_TABLES = {
    **{op: _OPTIONS_BY_NAME[key] for op in BUILTIN_OPS if (key := op.replace("_", "")) in _OPTIONS_BY_NAME},
    **{op: table for table, ops in _SHARED_OPTIONS.items() for op in ops.split()},
}


class Field(NamedTuple):
    name: str
    slot: int
    type: str
    is_vector: bool
    code: str  # The `struct` code of a scalar or an enumeration; empty for anything else.
    default: Any


@cache
def fields(table: str) -> tuple[Field, ...]:
    found, slot = [], 0
    for word in TABLES.get(table, "").split():
        if word != "-":
            name, _, rest = word.partition(":")
            written, _, number = rest.partition("=")
            kind, is_vector = written.strip("[]"), written.startswith("[")
            code = SCALARS.get(WIDE_ENUMS.get(kind, "i8") if kind in ENUMS else kind, "")
            slot += kind in UNIONS
            default = None if is_vector or not code else _default(kind, int(number or 0))
            found.append(Field(name, slot, kind, is_vector, code, default))
        slot += 1
    return tuple(found)


def _default(kind: str, number: int) -> Any:
    return ENUMS[kind][number] if kind in ENUMS else {"bool": bool, "f32": float}.get(kind, int)(number)


@cache
def default_options(op: str) -> dict[str, Any]:
    """Every option of a builtin, as it reads when the file leaves it out. Callers copy before changing."""
    empty = {"u8": b"", "string": ""}
    return {
        field.name: field.default if field.default is not None else empty.get(field.type, ())
        for field in fields(OPTIONS_TABLES.get(op, ""))
    }
