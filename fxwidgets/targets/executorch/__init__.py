"""ExecuTorch: lowering, its runtime, and what goes wrong in them.

``compat/executorch_lowering.py`` and ``compat/executorch_runtime.py`` need the
``executorch`` extra, so whatever the registry imports from here imports those on use.
"""
