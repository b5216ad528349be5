"""A plain title for each known pass, and a sentence on what it does and why."""

import re

_KNOWN = {
    "_export": (
        "Capture the model",
        "Turns the model's Python into one graph of ATen operators, which runs "
        "without it.",
    ),
    "read_graph": (
        "Read the file",
        "Shows the graph that the file holds. Nothing is exported.",
    ),
    "_export_to_torch_ir": (
        "Trace with Dynamo",
        "Reads the bytecode of `forward` and records its torch calls, so that Python "
        "which cannot be captured is refused.",
    ),
    "_export_to_aten_ir_make_fx": (
        "Trace to ATen",
        "Runs the model on fake tensors and records each ATen operator, with the "
        "weights as inputs.",
    ),
    "_export_to_aten_ir": (
        "Decompose operators",
        "Traces the graph again, with composite operators written as simpler ones and "
        "in-place ones as pure ones, so that a back end has fewer to implement.",
    ),
    "_decompose_exported_program": (
        "Lower the program",
        "Decomposes the graph, and brings the program's signature up to date with it.",
    ),
    "prepare_pt2e": (
        "Insert observers",
        "Folds each batch norm into its convolution, and puts an observer on every "
        "tensor that the quantizer wants as integers.",
    ),
    "calibrate": (
        "Calibrate",
        "Runs every input set, so that the observers see the range of each tensor.",
    ),
    "convert_pt2e": (
        "Quantise",
        "Replaces each observer with a quantise and dequantise pair at the scale that "
        "it found, and stores the weights as integers.",
    ),
    "decompose_with_registry": (
        "Lower for ONNX",
        "Decomposes only the operators that have no ONNX translation of their own.",
    ),
    "_rename_constants_nodes": (
        "Name constants",
        "Gives the constants that Dynamo took for buffers a constant's name.",
    ),
    "apply_runtime_assertion_pass": (
        "Add runtime assertions",
        "Adds checks of what the trace assumed of sizes, and computes each size once, "
        "from the inputs.",
    ),
    "_replace_unbacked_bindings": (
        "Rebind data-dependent sizes",
        "Updates which node gives each unbacked symbol, after equal ones were merged.",
    ),
    "set_missing_meta_vals": (
        "Fill in shapes",
        "Gives each input the example value that later passes read shapes from.",
    ),
    "_materialize_and_lift_constants": (
        "Lift constants to inputs",
        "Makes each tensor that was created in `forward`, or is a plain attribute, an "
        "input as the weights are.",
    ),
    "placeholder_naming_pass": (
        "Name the inputs",
        "Names each input after its argument or weight, in place of `arg0_1`.",
    ),
    "_preserve_requires_grad_pass": (
        "Restore `requires_grad`",
        "Marks the inputs that required gradients in the model.",
    ),
    "replace_set_grad_with_hop_pass": (
        "Wrap `no_grad` blocks",
        "Moves code that switches autograd into a subgraph, since a graph cannot set "
        "global state.",
    ),
    "replace_autocast_with_hop_pass": (
        "Wrap `autocast` blocks",
        "Moves code under `autocast` into a subgraph, since a graph cannot set global "
        "state.",
    ),
    "_remove_unnecessary_copy_op_pass": (
        "Remove needless copies",
        "Drops the copies into buffers that functionalisation has made unnecessary.",
    ),
    "insert_type_promotion_nodes": (
        "Make casts explicit",
        "Adds the casts that torch does silently, since an ONNX operator takes inputs "
        "of one type.",
    ),
    "remove_assertion_nodes": (
        "Remove assertions",
        "Drops the checks of sizes, which ONNX has no operator for. The model no "
        "longer refuses a wrong size.",
    ),
    "_exported_program_to_onnx_program": (
        "Translate to ONNX",
        "Replaces each ATen operator with the ONNX nodes of its translation, and each "
        "weight with an initializer.",
    ),
    "ConvertVersionPass": (
        "Convert the opset",
        "Rewrites operators for the opset that was asked for.",
    ),
    "_ConvertVersionPassRequiresInline": (
        "Convert operators",
        "Rewrites each operator that differs in the opset that was asked for.",
    ),
    "InlinePass": (
        "Inline functions",
        "Replaces each call of a function with its body, so that later passes see its "
        "operators.",
    ),
    "FoldConstantsPass": (
        "Fold constants",
        "Computes now what does not depend on the inputs, and skips operators that do "
        "nothing, so that the runtime need not.",
    ),
    "RewritePass": (
        "Apply rewrite rules",
        "Replaces known patterns of nodes with cheaper ones that compute the same.",
    ),
    "RemoveUnusedNodesPass": (
        "Remove unused nodes",
        "Drops the nodes and initializers that no output needs, which earlier passes "
        "left behind.",
    ),
    "RemoveUnusedFunctionsPass": (
        "Remove unused functions",
        "Drops the functions that nothing calls.",
    ),
    "RemoveUnusedOpsetsPass": (
        "Remove unused opsets",
        "Drops the imports of domains that no node uses, so that a runtime need not "
        "support them.",
    ),
    "LiftConstantsToInitializersPass": (
        "Make constants initializers",
        "Stores each `Constant` node's value with the weights, where equal ones can "
        "be shared.",
    ),
    "LiftSubgraphInitializersToMainGraphPass": (
        "Lift subgraphs' initializers",
        "Moves them to the main graph, where equal ones can be shared.",
    ),
    "DeduplicateInitializersPass": (
        "Merge equal initializers",
        "Keeps one of each set of small initializers with the same values, for a "
        "smaller file.",
    ),
    "DeduplicateHashedInitializersPass": (
        "Merge equal initializers",
        "Keeps one of each set of initializers with the same values, for a smaller "
        "file.",
    ),
    "CommonSubexpressionEliminationPass": (
        "Merge repeated computations",
        "Keeps one of each set of nodes that do the same to the same inputs.",
    ),
    "IdentityEliminationPass": (
        "Remove identities",
        "Drops `Identity` nodes, whose readers read their input instead.",
    ),
    "ShapeInferencePass": (
        "Infer shapes",
        "Works out each value's type and shape, for later passes.",
    ),
    "TopologicalSortPass": (
        "Sort the nodes",
        "Puts each node after those that it reads, as ONNX requires.",
    ),
    "OutputFixPass": (
        "Fix the outputs",
        "Adds an `Identity` where an output is an input or is listed twice, which "
        "ONNX forbids.",
    ),
    "NameFixPass": (
        "Make names unique",
        "Gives every value and node a name of its own, as ONNX requires.",
    ),
    "Sequential": (
        "Run a list of passes",
        "Runs the passes inside it in order.",
    ),
    "PassManager": (
        "Run a list of passes",
        "Runs the passes inside it in order, and may repeat them.",
    ),
    "_model_to_graph": (
        "Trace and translate",
        "Runs the model on the example and records its operators, translates them, "
        "and folds constants.",
    ),
    "_optimize_graph": (
        "Translate to ONNX",
        "Simplifies the traced graph, and replaces each operator with its ONNX nodes.",
    ),
    "_recursive_pre_grad_passes": (
        "Optimise the torch calls",
        "Fuses patterns of torch calls while they can still be recognised, before "
        "they are decomposed.",
    ),
    "_recursive_joint_graph_passes": (
        "Optimise the ATen graph",
        "Simplifies the decomposed graph, before it is split into forward and "
        "backward.",
    ),
    "_recursive_post_grad_passes": (
        "Prepare for code generation",
        "Makes the last rewrites before kernels are written.",
    ),
    "group_batch_fusion_passes": (
        "Batch similar calls",
        "Fuses independent calls of one operator into a batched one.",
    ),
    "efficient_conv_bn_eval_pass": (
        "Fold batch norm",
        "Applies a batch norm in eval mode to its convolution's weights, which are "
        "smaller than its output.",
    ),
    "remove_noop_ops": (
        "Remove no-ops",
        "Drops copies, casts and views that change nothing.",
    ),
    "constant_fold_uniform_value": (
        "Fold uniform constants",
        "Replaces a constant tensor of one repeated value with `full`, which needs no "
        "memory.",
    ),
    "pattern_matcher": (
        "Apply patterns",
        "Replaces known patterns of nodes with cheaper ones that compute the same.",
    ),
    "reorder_for_locality": (
        "Reorder for locality",
        "Moves each node next to its readers, so that values live for less time.",
    ),
    "remove_assert_ops": (
        "Remove assertions",
        "Drops the checks of tensors' metadata, which would keep kernels from being "
        "fused.",
    ),
    "stable_sort": (
        "Sort the nodes",
        "Puts each node after those that it reads, and otherwise keeps their order.",
    ),
    "reinplace_inplaceable_ops": (
        "Write in place",
        "Turns a pure operator back into an in-place one where its input is not read "
        "again, to save a copy.",
    ),
    "_generate_edge_program": (
        "Convert to the edge dialect",
        "Rewrites the Core ATen graph with ExecuTorch's edge operators, and checks that"
        " it has no others.",
    ),
    "remove_unused_parameters_pass": (
        "Remove unused weights",
        "Drops the parameters that no node reads, which would only take up space.",
    ),
    "RemoveNonCoreAtenOpGraphAssertsPass": (
        "Remove metadata checks",
        "Drops the assertions that are not in Core ATen.",
    ),
    "ReplaceViewOpsWithViewCopyOpsPass": (
        "Turn views into copies",
        "Gives each view a result of its own, so that no two tensors share memory.",
    ),
    "ReplaceSymSizeOpPass": (
        "Name the overload of sizes",
        "Writes each read of a size as `sym_size.int`, which later passes need.",
    ),
    "NormalizeTransposePass": (
        "Normalise transposes",
        "Writes `t` as `transpose`, so that a back end has one to implement.",
    ),
    "ReplaceBrokenOpsWithFunctionalOpsPass": (
        "Replace aliasing operators",
        "Swaps the remaining operators that alias their input for pure ones.",
    ),
    "ScalarToTensorPass": (
        "Make numbers tensors",
        "Turns a number that is passed for a tensor into one, as the kernels need.",
    ),
    "SymToTensorPass": (
        "Make sizes tensors",
        "Turns a size that is passed for a tensor into one, as the kernels need.",
    ),
    "RemoveNoopPass": (
        "Remove no-ops",
        "Drops the casts and slices that change nothing.",
    ),
    "PruneEmptyTensorsPass": (
        "Remove empty tensors",
        "Drops the inputs of `cat` that have no elements.",
    ),
    "RemoveToCopyPass": (
        "Remove needless casts",
        "Drops a `_to_copy` whose result has the type and layout of its input.",
    ),
    "FoldRedundantDequantizeQuantizePass": (
        "Fold requantisation",
        "Drops a dequantise that is followed by a quantise with the same parameters.",
    ),
    "RemoveMixedTypeOperators": (
        "Promote types",
        "Casts the inputs of arithmetic to one dtype, which the kernels expect.",
    ),
    "OpReplacePass": (
        "Use edge operators",
        "Swaps each ATen operator for its edge one, which lists the dtypes that it "
        "takes.",
    ),
    "MemoryFormatOpsPass": (
        "State dimension orders",
        "Writes memory formats as orders of dimensions, as the runtime describes "
        "layouts.",
    ),
    "lift_constant_tensor_pass": (
        "Lift constants",
        "Makes the tensors that passes have added inputs of the graph, as the weights "
        "are.",
    ),
    "DebugHandleGeneratorPass": (
        "Number the nodes",
        "Gives each node a handle, which leads from an instruction back to its line.",
    ),
    "dead_code_elimination_pass": (
        "Remove dead code",
        "Drops the nodes whose results nothing reads.",
    ),
    "EdgeProgramManager.transform": (
        "Run your edge passes",
        "Applies the `transform_passes`, before anything is delegated.",
    ),
    "EdgeProgramManager.to_backend": (
        "Partition and delegate",
        "Groups the nodes that a back end takes, and replaces each group with one call "
        "of its compiled form.",
    ),
    "EdgeProgramManager.to_executorch": (
        "Make the program",
        "Gives each result a place in memory, and writes the instructions of the "
        "`.pte`.",
    ),
    "unsafe_remove_auto_functionalized_pass": (
        "Restore mutating operators",
        "Lets custom operators write to their inputs again, to save a copy.",
    ),
    "insert_write_back_for_buffers_pass": (
        "Write state back",
        "Copies each new value of a buffer or an input into it, for the next call.",
    ),
    "InitializedMutableBufferPass": (
        "Keep buffers' first values",
        "Marks the buffers whose values the program holds, though it writes to them.",
    ),
    "LegalizePortableDimOrderPass": (
        "Fix layouts for the kernels",
        "Adds copies where a portable kernel cannot take a tensor's layout.",
    ),
    "ExportPass": (
        "Trace the graph again",
        "Runs each node on fake tensors, so that its shape and dtype are up to date.",
    ),
    "SpecPropPass": (
        "Describe each tensor",
        "Records each result's dtype, shape and layout, which memory planning reads.",
    ),
    "PropagateDevicePass": (
        "Place tensors on devices",
        "Adds the copies between the host and a delegate that runs on another device.",
    ),
    "EdgeToBackendOpsPass": (
        "Use the runtime's arithmetic",
        "Swaps Python's arithmetic on sizes for the runtime's own operators.",
    ),
    "RemoveGraphAssertsPass": (
        "Remove assertions",
        "Drops the checks of sizes and values, so the program does not make them.",
    ),
    "NormalizeViewCopyBasePass": (
        "Shorten chains of views",
        "Makes each view of a view read the first tensor.",
    ),
    "ReplaceViewCopyWithViewPass": (
        "Share the memory of views",
        "Turns `view_copy` back into a view where that is safe, to save a copy.",
    ),
    "ConstraintBasedSymShapeEvalPass": (
        "Bound each size",
        "Works out each tensor's largest shape from the upper bounds of the dynamic "
        "axes.",
    ),
    "ToOutVarPass": (
        "Use out variants",
        "Has each operator write to a tensor that is allocated ahead, since kernels "
        "allocate none.",
    ),
    "MemoryPlanningPass.run": (
        "Plan memory",
        "Gives each tensor an offset in one arena, and reuses those of tensors that are"
        " no longer read.",
    ),
}
# A parent's own work, and a change between two passes, by name or else by stage.
_UNOBSERVED = {
    "_model_to_graph": (
        "Fold constants",
        "Computes now what does not depend on the inputs, and tidies the ONNX graph.",
    ),
    "your passes": (
        "Make weights attributes",
        "Turns the program into a graph module, whose weights your passes can edit.",
    ),
    "quantisation": (
        "Make weights attributes",
        "Turns the program into a graph module, which is what a quantizer takes.",
    ),
    "Inductor joint": (
        "Decompose operators",
        "AOTAutograd traces the torch calls again, as pure and simple ATen operators.",
    ),
    "Inductor post-grad": (
        "Take the forward graph",
        "Keeps what inference needs, with views as reshapes so layouts can change.",
    ),
}
_BETWEEN = "Between passes", "A change that no observed pass accounts for."


def title_and_purpose(name: str, stage: str, kind: str) -> tuple[str, str] | None:
    """For one of the exporters' own passes, or a change between two passes."""
    if kind == "between":
        return _UNOBSERVED.get(stage, _BETWEEN)
    name = re.sub(r"pass_pattern_\d+", "pattern_matcher", name)
    return (_UNOBSERVED.get(name) if kind == "own" else None) or _KNOWN.get(name)
