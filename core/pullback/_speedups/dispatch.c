/* Applying an op: the twins for `_graph/dispatch.py`, and for what leads straight there. */

#include "speedups.h"

PyObject *wrap(PyObject *value, PyObject *node, PyObject *device) {
    PyObject *tensor = Tensor->tp_alloc(Tensor, 0);
    if (!tensor) return NULL;
    set(tensor, Tensor__value, value);
    set(tensor, Tensor__node, node);
    set(tensor, Tensor__device, device);
    set(tensor, Tensor__version, zero);
    set(tensor, Tensor__rebinds, Py_True);
    return tensor;
}

/* One application of an op. Each operand has a raw value, and a node or None for its parent. */
typedef struct {
    PyObject *op, *settings, *device, *mode;
    RefList *values, *parents;
} Application;

static void split(Application *a, PyObject *operand) {
    bool is_tensor = Py_IS_TYPE(operand, Tensor);
    push(a->values, is_tensor ? hold(operand, Tensor__value) : Py_NewRef(operand));
    push(a->parents, is_tensor ? hold(operand, Tensor__node) : Py_NewRef(Py_None));
}

static PyObject *list_of(RefList *items) {
    PyObject *list = PyList_New(items->count);
    for (Py_ssize_t i = 0; list && i < items->count; i++) {
        PyList_SET_ITEM(list, i, Py_NewRef(items->items[i]));
    }
    return list;
}

/* `op._saves[...]`: for each input and then for the output, whether a rule reads its value. */
static PyObject *saves_of(Application *a) {
    Py_ssize_t count = a->parents->count;
    Ref tracked = PyTuple_New(count);
    if (!tracked) return NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyTuple_SET_ITEM(tracked, i, PyBool_FromLong(is_tracked_node(a->parents->items[i])));
    }
    return remembered(a->op, s__saves, tracked);
}

static bool is_saved(PyObject *saves, Py_ssize_t position) {
    return saves && PyTuple_GET_ITEM(saves, position) == Py_True;
}

static bool may_have_escaped(PyObject *parent, PyObject *mode) {
    PyObject *scopes = get(parent, Node_scopes);
    return scopes != get(mode, Mode_scopes) && is_set(parent, Node_scopes);
}

/* A node's `inputs`. The parents get the values that its rule reads. */
static PyObject *recipe(Application *a, PyObject *saves) {
    Ref inputs = PyTuple_New(a->values->count);
    for (Py_ssize_t i = 0; inputs && i < a->values->count; i++) {
        PyObject *input = a->values->items[i], *parent = a->parents->items[i];
        if (parent != Py_None && (saves || Py_IS_TYPE(parent, TracedNode))) {
            if (saves && may_have_escaped(parent, a->mode) &&
                !succeeded(CALL(check_not_escaped, parent))) {
                return NULL;
            }
            if (is_saved(saves, i) && get(parent, Node_value) == Py_None &&
                !PyObject_TypeCheck(input, Pending)) {
                set(parent, Node_value, input);
            }
            input = parent;
        }
        PyTuple_SET_ITEM(inputs, i, Py_NewRef(input));
    }
    return hand_over(&inputs);
}

static PyObject *new_node(Application *a, PyTypeObject *class, PyObject *inputs, PyObject *value,
                          PyObject *dtype) {
    Ref shape = PyObject_GetAttr(value, s_shape);
    Ref serial = shape ? PyObject_CallNoArgs(next_serial) : NULL;
    PyObject *node = serial ? class->tp_alloc(class, 0) : NULL;
    if (!node) return NULL;
    set(node, Node_op, a->op);
    set(node, Node_inputs, inputs);
    set(node, Node_settings, a->settings);
    set(node, Node_device, a->device);
    set(node, Node_shape, shape);
    set(node, Node_dtype, dtype);
    set(node, Node_serial, serial);
    set(node, Node_step, get(a->mode, Mode_step));
    set(node, Node_scopes, get(a->mode, Mode_scopes));
    set(node, Node_value, Py_None);
    set(node, Node_variable, Py_None);
    set(node, Node_dropped, Py_False);
    set(node, Node_spent, Py_False);
    return node;
}

/* `dispatch._record`. The Python has the ops of several outputs, and all that is under `vmap`. */
static PyObject *record(Application *a, PyObject *value, bool traced) {
    bool flows = false, is_mapped = false;
    for (Py_ssize_t i = 0; i < a->parents->count; i++) {
        PyObject *parent = a->parents->items[i];
        flows |= is_tracked_node(parent);
        is_mapped |= Py_IS_TYPE(parent, TracedNode) && is_set(parent, TracedNode_levels);
    }
    if (is_mapped || PyTuple_Check(value)) {
        Ref values = list_of(a->values);
        Ref parents = values ? list_of(a->parents) : NULL;
        if (!parents) return NULL;
        return CALL(_record, a->op, values, parents, a->settings, a->device, value, boolean(traced));
    }
    flows = flows && is_set(a->mode, Mode_recording);
    if (!flows && !traced) return wrap(value, Py_None, a->device);

    Ref dtype = PyObject_GetAttr(value, s_dtype);
    int kind = dtype ? kind_of(dtype) : -1;
    if (kind < 0) return NULL;
    bool tracked = flows && (kind == 'f' || kind == 'c');
    if (!tracked && !traced) return wrap(value, Py_None, a->device);

    Ref saves = tracked ? saves_of(a) : NULL;
    if (tracked && !saves) return NULL;
    Ref inputs = recipe(a, saves);
    Ref node = inputs ? new_node(a, traced ? TracedNode : Node, inputs, value, dtype) : NULL;
    if (!node) return NULL;
    if (traced) {
        Ref levels = PyTuple_New(0);
        set(node, TracedNode_tracked, boolean(tracked));
        set(node, TracedNode_levels, levels);
    }
    int is_pure = attribute_is_true(a->op, s_pure);
    if (is_pure < 0) return NULL;
    if ((!is_pure || is_saved(saves, a->values->count)) && !PyObject_TypeCheck(value, Pending)) {
        set(node, Node_value, value);
    }
    return wrap(value, node, a->device);
}

/* `dispatch.execute`. It declines operands that `vmap` or a tracer has recorded. */
static PyObject *execute(Application *a, bool overwrite) {
    bool has_parent = false;
    for (Py_ssize_t i = 0; i < a->parents->count; i++) {
        PyObject *parent = a->parents->items[i];
        if (parent != Py_None && !Py_IS_TYPE(parent, Node)) return DECLINE;
        has_parent |= parent != Py_None;
    }
    if (has_parent && a->parents->items[0] == Py_None && is_set(a->mode, Mode_recording)) {
        overwrite = false; /* a recipe keeps its constants */
    }
    Ref kernel = remembered(a->op, overwrite ? s__overwriting : s__kernels, a->device);
    if (!kernel) return NULL;
    Ref value = PyObject_VectorcallDict(kernel, a->values->items, a->values->count, a->settings);
    return value ? record(a, value, false) : NULL;
}

static bool is_from_numpy(PyObject *x) {
    return !is_python_scalar(x) && PySet_Contains(NUMPY_TYPES, (PyObject *)Py_TYPE(x)) > 0;
}

/* An input as `operands.gather` gives it. It declines one of NumPy's that holds no numbers. */
static PyObject *operand_for(PyObject *input, PyObject *device, PyObject *mode) {
    if (Py_IS_TYPE(input, Tensor) || !is_from_numpy(input)) return plain(input, mode);
    PyObject *tensor = CALL(convert, input, device);
    if (!tensor && PyErr_ExceptionMatches(PyExc_TypeError)) PyErr_Clear();
    return tensor;
}

/* `dispatch.apply`, for tensors and views on one device, beside numbers and NumPy's arrays. */
PyObject *apply(PyObject *op, PyObject *const *inputs, Py_ssize_t count, PyObject *settings,
                bool overwrite) {
    PyObject *device = NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (Py_IS_TYPE(inputs[i], Tensor) || Py_IS_TYPE(inputs[i], View)) {
            if (device && get(inputs[i], Tensor__device) != device) return DECLINE;
            device = get(inputs[i], Tensor__device);
        } else if (!is_python_scalar(inputs[i]) && !is_from_numpy(inputs[i])) {
            return DECLINE;
        }
    }
    if (!device || (PyDict_GET_SIZE(settings) && PyDict_Contains(settings, s_device))) {
        return DECLINE;
    }
    Ref own_device = Py_NewRef(device);
    Ref mode = get_mode();
    Refs(operands);
    if (!mode || !reserve(&operands, count)) return NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!push(&operands, operand_for(inputs[i], device, mode))) return NULL;
        PyObject *operand = operands.items[i];
        if (!Py_IS_TYPE(operand, Tensor) && !is_python_scalar(operand)) return DECLINE;
    }
    if (get(mode, Mode_tracer) != Py_None) {
        Ref listed = list_of(&operands);
        if (!listed) return NULL;
        return CALL_METHOD(s_apply, get(mode, Mode_tracer), op, listed, settings, device);
    }
    Refs(values);
    Refs(parents);
    if (!reserve(&values, count) || !reserve(&parents, count)) return NULL;
    Application application = {op, settings, device, mode, &values, &parents};
    for (Py_ssize_t i = 0; i < count; i++) split(&application, operands.items[i]);
    return execute(&application, overwrite);
}

/* `op.apply(*inputs, **settings)`, for a caller that has gone too far to decline. */
PyObject *apply_any(PyObject *op, PyObject *const *inputs, Py_ssize_t count, PyObject *settings) {
    PyObject *result = apply(op, inputs, count, settings, false);
    if (!declined(result)) return result;
    Ref function = PyObject_GetAttr(op, s_apply);
    return function ? PyObject_VectorcallDict(function, inputs, count, settings) : NULL;
}

/* Read a call's one keyword argument as a flag: 0 if there is none, and -1 if there are others. */
static int flag_of(const Call *call, PyObject *name) {
    if (!call->keywords) return 0;
    if (PyTuple_GET_SIZE(call->keywords) > 1 || PyTuple_GET_ITEM(call->keywords, 0) != name) {
        return -1;
    }
    PyObject *flag = call->args[call->count];
    return flag == Py_True ? 1 : flag == Py_False ? 0 : -1;
}

/* apply(op, inputs, settings, *, overwrite) */
PyObject *apply_twin(const Call *call) {
    PyObject *const *args = call->args;
    int overwrite = flag_of(call, s_overwrite);
    if (call->count != 3 || overwrite < 0 || !PyTuple_Check(args[1]) || !PyDict_Check(args[2])) {
        return DECLINE;
    }
    return apply(args[0], &PyTuple_GET_ITEM(args[1], 0), PyTuple_GET_SIZE(args[1]), args[2],
                 overwrite);
}

/* record(op, operands, settings, device, value, *, traced) */
PyObject *record_twin(const Call *call) {
    PyObject *const *args = call->args;
    int traced = flag_of(call, s_traced);
    if (call->count != 5 || traced < 0 || !PyList_Check(args[1])) return DECLINE;
    Ref mode = get_mode();
    Refs(values);
    Refs(parents);
    Py_ssize_t count = PyList_GET_SIZE(args[1]);
    if (!mode || !reserve(&values, count) || !reserve(&parents, count)) return NULL;
    Application application = {args[0], args[2], args[3], mode, &values, &parents};
    for (Py_ssize_t i = 0; i < count; i++) split(&application, PyList_GET_ITEM(args[1], i));
    return record(&application, args[4], traced);
}

PyObject *op_apply_twin(const Call *call) {
    Ref settings = settings_of(call);
    return settings ? apply(call->op, call->args, call->count, settings, false) : NULL;
}

PyObject *operator_twin(const Call *call) {
    return takes(call, 2) ? apply(call->op, call->args, 2, NO_SETTINGS, false) : DECLINE;
}

PyObject *reflected_operator_twin(const Call *call) {
    if (!takes(call, 2)) return DECLINE;
    return apply(call->op, ARGUMENTS(call->args[1], call->args[0]), NO_SETTINGS, false);
}

/* With its inputs and no options, a ufunc is its `compute`. */
PyObject *ufunc_call_twin(const Call *call) {
    if (!call->count || call->keywords) return DECLINE;
    Ref inputs = PyObject_GetAttr(call->args[0], s_nin);
    if (!inputs || PyLong_AsSsize_t(inputs) != call->count - 1) return DECLINE;
    Ref compute = PyObject_GetAttr(call->args[0], s_compute);
    return compute ? PyObject_Vectorcall(compute, call->args + 1, call->count - 1, NULL) : NULL;
}

PyObject *wrap_twin(const Call *call) {
    return takes(call, 3) ? wrap(call->args[0], call->args[1], call->args[2]) : DECLINE;
}
