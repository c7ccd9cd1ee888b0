"""How the OpenCL backend rewrites a program. No line is added, so the compiler's numbers hold."""

import re

from jarilo.devices.source import Signature, Source

_PREAMBLE = """\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
"""


def rewritten(source: Source, *, bodies_apart: bool = False) -> str:
    """Give each kernel a byte offset for each pointer, which it adds before its first statement.

    OpenCL cannot pass a pointer into a buffer, and its sub-buffers have alignment rules.

    With `bodies_apart`, a kernel only calls a function that holds its body. PoCL compiles each
    kernel three times over, but such a function once. This needs the dialect, and one lane.
    In a program that includes affinity.cl, it then takes the device's queues as its last argument.
    """
    text, queues = source.text, "int take_group(" in source.text
    for signature in reversed(source.signatures):
        parameters, statements = _offsets(signature)
        start, end = signature.parameters_start, signature.parameters_end
        before, head = text[: signature.start], text[signature.start : start]
        if bodies_apart:
            declaration, call = _body_function(signature, queues)
            parameters += ", GLOBAL int* queues_" * queues
            before += f"{declaration}; "
            statements += f" {call}; }} {declaration} {{ BODY_STARTS;"
        # A pointer that is itself const could not be moved.
        movable = re.sub(r"(\*[\w\s]*?)\bconst\b", r"\1", text[start:end])
        opening, body = text[end : signature.body_start], text[signature.body_start :]
        text = before + head + movable + parameters + opening + statements + body
    return _PREAMBLE + "#define BODIES_APART\n" * bodies_apart + text


def _offsets(signature: Signature) -> tuple[str, str]:
    """The parameters to add, and the statements that use them."""
    parameters, statements = "", ""
    for pointer in (parameter for parameter in signature.parameters if parameter.is_pointer):
        name, kind = pointer.name, pointer.declared[: pointer.declared.rindex("*") + 1]
        space = "__constant" if re.search(r"\b_*constant\b", kind) else "__global"
        space = "__local" if pointer.is_local else space
        parameters += f", ulong {name}_offset_"
        statements += f" {name} = ({kind})(({space} char*){name} + {name}_offset_);"
    return parameters, statements


def _body_function(signature: Signature, queues: bool) -> tuple[str, str]:
    """Its declaration, and the kernel's call of it."""
    name = f"{signature.name}_body_"
    declared = [f"{parameter.declared} {parameter.name}" for parameter in signature.parameters]
    passed = [parameter.name for parameter in signature.parameters]
    own, group = "int group_", "GROUP"
    if queues:
        own, group = "int taken_", "take_group(queues_, get_group_id(0), GROUPS)"
    return (
        f"BODY void {name}({', '.join([*declared, own, 'int groups_'])})",
        f"{name}({', '.join([*passed, group, 'GROUPS'])})",
    )
