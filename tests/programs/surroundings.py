"""What real training code has around its ops: gradients taken on the way, hooks, graph breaks and changing floats."""

from .glue import any_tensor
from .program import Line, surrounding


def _with_gradients(p):
    return [line for line in p.tensors() if p.values[line.name].requires_grad]


def _trained_inputs(p):
    if not p.training:
        raise ValueError("not in this program")
    if not any(line.trained for line in _with_gradients(p)):
        p.input("randn(S(4), 3)", trained=True)
    return [line for line in _with_gradients(p) if line in p.inputs()]


def _derived(p, source):
    """An argument that the caller has computed from another, on every call or only on later ones."""
    leaf = f"{source}.detach().sin().requires_grad_()"
    code = p.choice(f"{source}.sin()", f"{source}.sin() if TURN > 1 else {leaf}")
    return p._add(Line(f"a{len(p.lines)}", code, "derived"))


@surrounding
def input_with_a_history(p):
    source = p.choice(*_trained_inputs(p)).name
    p.let(f"{source} * {_derived(p, source)}")


@surrounding
def hook(p):
    if p.chance(0.6):
        p.choice(*_trained_inputs(p)).hooked_from = p.choice(0, 0, 2)
    else:
        p.do(f"{p.choice(*_with_gradients(p)).name}.register_hook(lambda gradient: gradient * 2)")


@surrounding
def graph_break(p):
    p.do("torch._dynamo.graph_break()")


def _gradient(p):
    wanted = [p.choice(*_trained_inputs(p)).name if p.chance(0.7) else p.choice(*_with_gradients(p)).name]
    if p.chance(0.15):
        wanted = [p.let(f"{wanted[0]}.detach().requires_grad_()")]
    for step in (input_with_a_history, hook, graph_break, checkpointed, custom_function):
        if p.chance(0.2):
            step(p)
    if p.chance(0.3):
        wanted.append(p.choice(*_with_gradients(p)).name)
    energy = f"({_with_gradients(p)[-1].name}.tanh().sum() * {wanted[0]}.cos().sum())"
    inputs = f"[{', '.join(wanted)}]"
    given = p.choice(f"{energy}, {inputs}", f"outputs=[{energy}], inputs={inputs}", f"{energy}, inputs={inputs}")
    options = p.choice("", ", retain_graph=True", ", retain_graph=True", ", create_graph=True")
    if p.chance(0.2):
        options += f", grad_outputs={p.input('randn(1)', trained=False, is_tame=True)}[0]"
    p.let(f"torch.autograd.grad({given}{options}, materialize_grads={len(wanted) > 1})[0]")


for _ in range(3):  # it has the most forms
    surrounding(_gradient)


@surrounding
def checkpointed(p):
    last = next((line for line in reversed(p.lines) if line.kind == "value" and "grad" not in line.code), None)
    code = last.code if last and p.chance(0.6) else f"{any_tensor(p)} * {p.choice('2', _function_of_a_float(p))}"
    p.let(f"checkpoint(lambda: {code}, use_reentrant=False)")


@surrounding
def custom_function(p):
    p.let(f"Swish.apply({any_tensor(p)}, {_function_of_a_float(p) if p.chance(0.4) else 1.5})")


def _function_of_a_float(p):
    plain = "{0}", "{0}", "math.cos({0})", "math.exp({0})", "math.log1p({0}) / 2", "math.hypot({0}, 2)", "1 / {0}"
    caught = "or_default(math.exp, {0}, 9.0)", "or_default(math.log, {0}, 0.0)"
    return p.choice(*plain, *caught).format(p.number())


def _changing_float(p):
    x, number = any_tensor(p), _function_of_a_float(p)
    arithmetic = f"{x} * {number}", f"{number} - {x}", f"{x}.lerp({x}.sin(), {number})", f"{x}.abs() ** ({number})"
    choices = f"{x}.clamp(0, {number})", f"({x} < {number}).to(dtype)", f"{x}.masked_fill({x} > 0, {number})"
    made = f"{x} + torch.tensor([{number}], dtype=dtype)", f"{x} * torch.full_like({x}, {number})"
    spaced = f"{x} * torch.linspace(0, {number}, {x}.shape[-1], dtype=dtype)"
    p.let(p.choice(*arithmetic, *choices, *made, spaced, f"F.leaky_relu({x}, {number})"))


for _ in range(2):
    surrounding(_changing_float)


@surrounding
def size_from_a_float(p):
    share = f"min(abs({p.number()}), 2.0)"
    if p.chance(0.5):
        p.let(f"F.interpolate({p.tensor(4)}, scale_factor=1.1 + {share}, mode={p.choice('bilinear', 'nearest')!r})")
    else:
        count = f"1 + int(3 * {share})"
        p.let(f"{any_tensor(p)}[..., : {count}] * 2")
        p.let_python(p.choice(count, f"int(3 * {share})"))


@surrounding
def logged_number(p):
    number = _function_of_a_float(p)
    p.let_python(p.choice(number, f"f'{{{number}:.2f}}'", f"round({number})", f"{number} > 1"))
