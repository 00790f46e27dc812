/* The reverse walk: the twins for `_graph/ancestry.py` and for `_engine/`. */

#include "speedups.h"

#define OUT (-1)

/* A node's inputs, which another thread may cut at any time. */
static PyObject *inputs_of(PyObject *node) {
    if (is_node(node) && PyTuple_Check(get(node, Node_inputs))) return hold(node, Node_inputs);
    return PyErr_Format(PyExc_TypeError, "expected a node and its inputs, not %R", node);
}

/* A node that was put between two others has a fraction. */
static double serial_of(PyObject *node) {
    PyObject *serial = get(node, Node_serial);
    return PyLong_Check(serial) ? PyLong_AsDouble(serial) : PyFloat_AsDouble(serial);
}

static int has_key(PyObject *dict, PyObject *key) {
    return PyDict_GET_SIZE(dict) ? PyDict_Contains(dict, key) : 0;
}

/* Choosing the nodes */

typedef struct {
    double serial;
    Py_ssize_t place; /* which keeps the sort stable */
    PyObject *node;
} Dated;

static int by_age(const void *first, const void *second) {
    const Dated *a = first, *b = second;
    if (a->serial != b->serial) return a->serial > b->serial ? 1 : -1;
    return (a->place > b->place) - (a->place < b->place);
}

static bool sort_by_serial(PyObject *nodes) {
    Py_ssize_t count = PyList_GET_SIZE(nodes);
    Dated *dated = PyMem_New(Dated, count + 1);
    if (!dated) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *node = PyList_GET_ITEM(nodes, i);
        dated[i] = (Dated){serial_of(node), i, node};
    }
    qsort(dated, count, sizeof(Dated), by_age);
    for (Py_ssize_t i = 0; i < count; i++) PyList_SET_ITEM(nodes, i, dated[i].node);
    PyMem_Free(dated);
    return !PyErr_Occurred();
}

/* List a node the first time that it is met, or note that it is too old. */
static bool meet(PyObject *node, PyObject *seen, PyObject *found, double since, bool *met_older) {
    Py_ssize_t before = PySet_GET_SIZE(seen);
    if (PySet_Add(seen, node) < 0) return false;
    if (PySet_GET_SIZE(seen) == before) return true;
    if (serial_of(node) >= since) return PyList_Append(found, node) == 0;
    return *met_older = true;
}

/* tracked_ancestry(roots, since=0) */
PyObject *tracked_ancestry_twin(const Call *call) {
    if (!(takes(call, 1) || takes(call, 2)) || !PyList_Check(call->args[0])) return DECLINE;
    double since = call->count == 2 ? PyFloat_AsDouble(call->args[1]) : 0;
    Ref roots = PyErr_Occurred() ? NULL : PyList_AsTuple(call->args[0]);
    Ref seen = roots ? PySet_New(NULL) : NULL;
    Ref found = seen ? PyList_New(0) : NULL;
    if (!found) return NULL;
    bool met_older = false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(roots); i++) {
        PyObject *root = PyTuple_GET_ITEM(roots, i);
        if (!is_node(root)) return DECLINE;
        if (!meet(root, seen, found, since, &met_older)) return NULL;
    }
    for (Py_ssize_t n = 0; n < PyList_GET_SIZE(found); n++) { /* grows as it goes */
        Ref inputs = inputs_of(PyList_GET_ITEM(found, n));
        if (!inputs) return NULL;
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs); i++) {
            PyObject *x = PyTuple_GET_ITEM(inputs, i);
            if (is_tracked_node(x) && !meet(x, seen, found, since, &met_older)) return NULL;
        }
    }
    return sort_by_serial(found) ? PyTuple_Pack(2, found, boolean(met_older)) : NULL;
}

/* leading_to(order, targets). The Python reports a graph that has gone. */
PyObject *leading_to_twin(const Call *call) {
    if (!takes(call, 2) || !PyList_Check(call->args[0]) || PyIter_Check(call->args[1])) {
        return DECLINE;
    }
    Ref order = PyList_AsTuple(call->args[0]);
    Ref useful = order ? PySet_New(call->args[1]) : NULL;
    Ref kept = useful ? PyList_New(0) : NULL;
    for (Py_ssize_t n = 0; kept && n < PyTuple_GET_SIZE(order); n++) {
        PyObject *node = PyTuple_GET_ITEM(order, n);
        Ref inputs = inputs_of(node);
        if (!inputs) return NULL;
        bool is_useful = PySet_Contains(useful, node) > 0;
        if (inputs == EXPIRED && !is_useful) return DECLINE;
        for (Py_ssize_t i = 0; !is_useful && i < PyTuple_GET_SIZE(inputs); i++) {
            PyObject *parent = PyTuple_GET_ITEM(inputs, i);
            is_useful = is_node(parent) && PySet_Contains(useful, parent) > 0;
        }
        if (is_useful && (PySet_Add(useful, node) < 0 || PyList_Append(kept, node) < 0)) return NULL;
    }
    return hand_over(&kept);
}

/* _can_be_replayed(nodes) */
PyObject *can_be_replayed_twin(const Call *call) {
    if (!takes(call, 1) || !PySet_Check(call->args[0])) return DECLINE;
    Ref nodes = PySequence_Tuple(call->args[0]);
    if (!nodes) return NULL;
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(nodes); n++) {
        PyObject *node = PyTuple_GET_ITEM(nodes, n);
        if (!Py_IS_TYPE(node, Node) || is_set(node, Node_dropped)) Py_RETURN_FALSE;
        Ref variable = hold(node, Node_variable);
        int has_hooks = variable == Py_None ? 0 : attribute_is_true(variable, s_hooks);
        if (has_hooks) return has_hooks < 0 ? NULL : Py_NewRef(Py_False);
        Ref inputs = inputs_of(node);
        if (!inputs) return NULL;
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs); i++) {
            PyObject *x = PyTuple_GET_ITEM(inputs, i);
            if (is_node(x) && get(x, Node_value) == Py_None && !PySet_Contains(call->args[0], x)) {
                Py_RETURN_FALSE;
            }
        }
    }
    Py_RETURN_TRUE;
}

/* Calling a rule */

/* A node whose rule is being called, and the rule's first argument. */
typedef struct {
    PyObject *node, *inputs, *g, *live;
} Pull;

/* `calling._part`: the value, shape or dtype at one position. */
static PyObject *read_at(Pull *pull, PyObject *what, Py_ssize_t position) {
    if (position >= PyTuple_GET_SIZE(pull->inputs) || position < OUT) {
        return PyErr_Format(PyExc_IndexError, "a rule reads an input that its op was not given");
    }
    PyObject *source = position == OUT ? pull->node : PyTuple_GET_ITEM(pull->inputs, position);
    if (what != s_value) {
        if (is_python_scalar(source)) return what == s_shape ? PyTuple_New(0) : Py_NewRef(Py_None);
        return PyObject_GetAttr(source, what);
    }
    if (is_python_scalar(source)) return Py_NewRef(source);
    if (!is_node(source)) return wrap(source, Py_None, get(pull->node, Node_device));
    Ref value = hold(source, Node_value);
    if (value == Py_None || PyTuple_Check(get(source, Node_dtype))) {
        return CALL(tensor_of, source, pull->node);
    }
    return wrap(value, source, get(source, Node_device));
}

/* The argument that one `rules.Read` stands for. It declines a setting that the node lacks. */
static PyObject *argument_for(Pull *pull, PyObject *read) {
    PyObject *what = PyTuple_GET_ITEM(read, 0), *where = PyTuple_GET_ITEM(read, 1);
    if (what == s_live) return Py_NewRef(pull->live);
    if (what == s_setting) {
        return Py_XNewRef(PyDict_GetItemWithError(get(pull->node, Node_settings), where));
    }
    if (!PySlice_Check(where)) return read_at(pull, what, PyLong_AsSsize_t(where));
    Py_ssize_t start, stop, step, count;
    if (PySlice_GetIndicesEx(where, PyTuple_GET_SIZE(pull->inputs), &start, &stop, &step, &count)) {
        return NULL;
    }
    Ref several = PyTuple_New(count);
    for (Py_ssize_t i = 0; several && i < count; i++) {
        PyObject *one = read_at(pull, what, start + i * step);
        if (!one) return NULL;
        PyTuple_SET_ITEM(several, i, one);
    }
    return hand_over(&several);
}

/* `calling.call_formula`. The Python has the formulas that take keywords. */
static PyObject *evaluate(Pull *pull, PyObject *formula) {
    if (Py_IS_TYPE(formula, Formula) && is_set(formula, Formula_is_positional)) {
        PyObject *reads = get(formula, Formula_reads);
        Py_ssize_t count = PyTuple_GET_SIZE(reads);
        Refs(args);
        if (!reserve(&args, 1 + count)) return NULL;
        push(&args, Py_NewRef(pull->g));
        for (Py_ssize_t i = 0; i < count; i++) {
            if (!push(&args, argument_for(pull, PyTuple_GET_ITEM(reads, i)))) break;
        }
        if (args.count > count) {
            return PyObject_Vectorcall(get(formula, Formula_function), args.items, args.count, NULL);
        }
        if (PyErr_Occurred()) return NULL;
    }
    return CALL(call_formula, formula, pull->node, pull->g, pull->live);
}

static PyObject *result_for(Pull *pull, PyObject *rule, PyObject *position) {
    Ref formula = Py_XNewRef(PyDict_GetItemWithError(get(rule, BackwardRule_parts), position));
    if (!formula) return PyErr_Occurred() ? NULL : CALL(formula_for, pull->node, rule, position);
    return formula == Py_None ? hand_over(&formula) : evaluate(pull, formula);
}

static bool is_gradient(PyObject *x) {
    return Py_IS_TYPE(x, Tensor) || Py_IS_TYPE(x, Selected) || Py_IS_TYPE(x, Cleared) ||
           Py_IS_TYPE(x, Masked) || Py_IS_TYPE(x, Product);
}

/* The node's backward rule. It declines one that needs conjugates. */
static PyObject *rule_of(PyObject *node) {
    Ref rule = remembered(get(node, Node_op), s__rules, s_backward);
    if (!rule || !Py_IS_TYPE(rule, BackwardRule)) return DECLINE;
    if (is_set(rule, BackwardRule_holomorphic)) {
        if (PyTuple_Check(get(node, Node_dtype))) return DECLINE;
        int kind = kind_of(get(node, Node_dtype));
        if (kind < 0 || kind == 'c') return DECLINE;
    }
    return hand_over(&rule);
}

/* `calling.apply_rule`, for a list of positions in order. It gives (position, gradient) pairs. */
static PyObject *apply_rule(Pull *pull, PyObject *rule, RefList *positions) {
    Ref results = NULL;
    if (get(rule, BackwardRule_joint) != Py_None) {
        results = evaluate(pull, get(rule, BackwardRule_joint));
        if (!results) return NULL;
        if (!PyTuple_CheckExact(results) ||
            PyTuple_GET_SIZE(results) != PyTuple_GET_SIZE(pull->inputs)) {
            Py_SETREF(results, CALL(_one_for_each_input, pull->node, results));
            if (!results) return NULL;
        }
    }
    Ref parts = PyList_New(0);
    for (Py_ssize_t i = 0; parts && i < positions->count; i++) {
        PyObject *position = positions->items[i];
        Ref part = results ? PyObject_GetItem(results, position) : result_for(pull, rule, position);
        if (part == Py_None) continue;
        if (part && !is_gradient(part)) {
            Py_SETREF(part, CALL(_as_gradient, pull->node, position, part));
        }
        Ref pair = part ? PyTuple_Pack(2, position, part) : NULL;
        if (!pair || PyList_Append(parts, pair) < 0) return NULL;
    }
    return hand_over(&parts);
}

/* apply_rule(node, g, live, wanted) */
PyObject *apply_rule_twin(const Call *call) {
    PyObject *const *args = call->args;
    if (!takes(call, 4) || !is_node(args[0])) return DECLINE;
    Ref rule = rule_of(args[0]);
    Ref inputs = rule ? inputs_of(args[0]) : NULL;
    Refs(positions);
    if (!inputs || !reserve(&positions, PyTuple_GET_SIZE(inputs))) return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs); i++) {
        Ref position = PyLong_FromSsize_t(i);
        int is_wanted = position ? PySequence_Contains(args[3], position) : -1;
        if (is_wanted < 0) return NULL;
        if (is_wanted) push(&positions, hand_over(&position));
    }
    return apply_rule(&(Pull){args[0], inputs, args[1], args[2]}, rule, &positions);
}

/* The walk. Its tables are the same objects from start to end, so they are borrowed. */

static PyObject *table(PyObject *walk, Py_ssize_t slot) {
    return get(get(walk, _Walk_cotangents), slot);
}

/* Whether a plain tensor has a node's shape, dtype and device, or -1. */
static int fits(PyObject *tensor, PyObject *node) {
    Ref value = hold(tensor, Tensor__value);
    Ref dtype = PyObject_GetAttr(value, s_dtype);
    Ref shape = dtype ? PyObject_GetAttr(value, s_shape) : NULL;
    if (!shape) return -1;
    if (dtype != get(node, Node_dtype) || get(tensor, Tensor__device) != get(node, Node_device)) {
        return 0;
    }
    return PyObject_RichCompareBool(shape, get(node, Node_shape), Py_EQ);
}

/* `Cotangents.add`, for a whole gradient with no mask. */
static bool add_whole(PyObject *walk, PyObject *node, PyObject *part) {
    PyObject *pending = table(walk, Cotangents_pending), *live = table(walk, Cotangents_live);
    Ref earlier = Py_XNewRef(PyDict_GetItemWithError(pending, node));
    if (!earlier) return PyDict_SetItem(pending, node, part) == 0;
    if (has_key(live, node) && PyDict_DelItem(live, node) < 0) return false;
    Ref total = apply_any(add, ARGUMENTS(earlier, part), NO_SETTINGS);
    return total && PyDict_SetItem(pending, node, total) == 0;
}

/* `cotangents._in_place`. It takes over the reference to `total`. */
static PyObject *in_place(PyObject *op, PyObject *total, PyObject *value, PyObject *part) {
    Ref box = total;
    Ref settings = total ? index_setting(get(part, Selected_index)) : NULL;
    PyObject *arrays = get(part, Selected_arrays);
    Refs(inputs);
    if (!settings || !reserve(&inputs, 2 + PyTuple_GET_SIZE(arrays))) return NULL;
    push(&inputs, hand_over(&box));
    push(&inputs, Py_NewRef(value));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arrays); i++) {
        push(&inputs, Py_NewRef(PyTuple_GET_ITEM(arrays, i)));
    }
    if (Py_IS_TYPE(total, Tensor) && Py_REFCNT(total) == 1 &&
        Py_REFCNT(get(total, Tensor__value)) == 1) {
        Ref backend = PyObject_GetAttr(get(total, Tensor__device), s_backend);
        Ref owns = backend ? CALL_METHOD(s_owns, backend, get(total, Tensor__value)) : NULL;
        int is_owner = owns ? PyObject_IsTrue(owns) : -1;
        PyObject *result =
            is_owner > 0 ? apply(op, inputs.items, inputs.count, settings, true) : NULL;
        if (!declined(result)) return result;
    }
    return apply_any(op, inputs.items, inputs.count, settings);
}

static bool add_selected(PyObject *walk, PyObject *node, PyObject *part) {
    PyObject *pending = table(walk, Cotangents_pending);
    Ref total = Py_XNewRef(PyDict_GetItemWithError(pending, node));
    if (total && PyDict_DelItem(pending, node) < 0) return false;
    if (!total) {
        total = CALL(filled, get(node, Node_shape), zero, get(node, Node_dtype),
                     get(node, Node_device));
    }
    total = in_place(add_at, hand_over(&total), get(part, Selected_g), part);
    return total && PyDict_SetItem(pending, node, total) == 0;
}

/* Whether a partial gradient can be added here: it leaves no mask, and needs no cast. */
static bool is_simple_part(PyObject *walk, PyObject *parent, PyObject *part) {
    if (table(walk, Cotangents_readers) != Py_None) return false;
    if (Py_IS_TYPE(part, Masked)) return true;
    if (!Py_IS_TYPE(part, Selected) && !Py_IS_TYPE(part, Cleared)) return false;
    PyObject *g = get(part, Selected_g);
    if (!PyTuple_Check(get(part, Selected_arrays)) || !Py_IS_TYPE(g, Tensor)) return false;
    Ref value = hold(g, Tensor__value);
    Ref dtype = PyObject_GetAttr(value, s_dtype);
    if (dtype != get(parent, Node_dtype)) return false;
    if (!is_set(part, Selected_arrays)) return true;
    Ref itemsize = PyObject_GetAttr(dtype, s_itemsize);
    return itemsize && PyLong_AsLong(itemsize) > 2; /* float16 is added up in float32 */
}

/* A `Masked` or `Cleared` gradient, or a whole one, as a tensor. */
static PyObject *written_out(PyObject *part) {
    if (Py_IS_TYPE(part, Tensor)) return Py_NewRef(part);
    if (Py_IS_TYPE(part, Masked)) {
        PyObject *inputs[] = {get(part, Masked_mask), get(part, Masked_g), zero};
        return apply_any(where, inputs, 3, NO_SETTINGS);
    }
    PyObject *g = hold(part, Selected_g);
    set(part, Selected_g, Py_None); /* so that its memory may be reused */
    return in_place(setitem, g, zero, part);
}

static bool add_part(PyObject *walk, PyObject *node, PyObject *position, PyObject *parent,
                     PyObject *part) {
    if (!Py_IS_TYPE(part, Tensor)) {
        set(get(walk, _Walk_cotangents), Cotangents_skipped_a_mask, Py_True);
    }
    if (Py_IS_TYPE(part, Selected)) return add_selected(walk, parent, part);
    Ref whole = written_out(part);
    int is_fitted = whole ? fits(whole, parent) : -1;
    if (is_fitted < 0) return false;
    if (!is_fitted) Py_SETREF(whole, CALL(fit, node, position, whole));
    return whole && add_whole(walk, parent, whole);
}

/* `_Walk._deliver`, with no masks. The Python takes over from the first part that needs more. */
static bool deliver(PyObject *walk, PyObject *node, PyObject *inputs, PyObject *parts) {
    for (Py_ssize_t left = PyList_GET_SIZE(parts); left; left--) {
        PyObject *pair = PyList_GET_ITEM(parts, left - 1);
        Ref position = Py_NewRef(PyTuple_GET_ITEM(pair, 0));
        Ref part = Py_NewRef(PyTuple_GET_ITEM(pair, 1));
        PyObject *parent = PyTuple_GET_ITEM(inputs, PyLong_AsSsize_t(position));
        if (!Py_IS_TYPE(part, Tensor) && !is_simple_part(walk, parent, part)) {
            Py_CLEAR(part);
            return !PyErr_Occurred() &&
                   succeeded(CALL_METHOD(s__deliver, walk, node, parts, Py_None));
        }
        if (PyList_SetSlice(parts, left - 1, left, NULL) < 0) return false;
        if (!add_part(walk, node, position, parent, part)) return false;
    }
    return true;
}

/* The one gradient of `x * x`, from that of its first input. */
static PyObject *doubled(PyObject *parts) {
    PyObject *part = PyTuple_GET_ITEM(PyList_GET_ITEM(parts, 0), 1);
    Ref two = PyLong_FromLong(2);
    Ref twice = apply_any(multiply, ARGUMENTS(part, two), NO_SETTINGS);
    return twice ? Py_BuildValue("[(OO)]", zero, twice) : NULL;
}

/* `_Walk._step`, for a node of one output that has no mask, and has a backward rule. */
static PyObject *step(PyObject *walk, PyObject *node) {
    PyObject *pending = table(walk, Cotangents_pending), *op = get(node, Node_op);
    Ref g = Py_XNewRef(PyDict_GetItemWithError(pending, node));
    if (!g || !Py_IS_TYPE(g, Tensor) || has_key(table(walk, Cotangents_live), node)) return DECLINE;
    Ref inputs = attribute_is_true(op, s__holds_program) ? NULL : inputs_of(node);
    Ref rule = inputs ? rule_of(node) : NULL;
    if (!rule || is_set(rule, BackwardRule_is_missing)) return DECLINE;
    Py_ssize_t count = PyTuple_GET_SIZE(inputs);
    bool is_square = op == multiply && count == 2 && is_set(rule, BackwardRule_trusted) &&
                     PyTuple_GET_ITEM(inputs, 0) == PyTuple_GET_ITEM(inputs, 1);
    if (is_square) count = 1;

    Refs(positions);
    if (!reserve(&positions, count) || PyDict_DelItem(pending, node) < 0) return NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *parent = PyTuple_GET_ITEM(inputs, i);
        bool is_wanted = is_node(parent) && PySet_Contains(get(walk, _Walk_wanted), parent) > 0;
        if (is_wanted && !push(&positions, PyLong_FromSsize_t(i))) return NULL;
    }
    if (!positions.count) Py_RETURN_NONE;
    Ref parts = apply_rule(&(Pull){node, inputs, g, Py_None}, rule, &positions);
    if (parts && is_square) Py_SETREF(parts, doubled(parts));
    if (!parts) return NULL;
    if (is_set(get(walk, _Walk_watch), Watch_left_graph)) {
        Py_SETREF(parts, CALL_METHOD(s__leave_graph, walk, node, g, Py_None));
        return parts ? CALL_METHOD(s__deliver, walk, node, parts, Py_None) : NULL;
    }
    Py_CLEAR(g); /* so that the parts may reuse its memory */
    return deliver(walk, node, inputs, parts) ? Py_NewRef(Py_None) : NULL;
}

PyObject *step_twin(const Call *call) {
    bool is_sound = takes(call, 2) && Py_IS_TYPE(call->args[0], _Walk) && is_node(call->args[1]);
    return is_sound ? step(call->args[0], call->args[1]) : DECLINE;
}

/* Whether all that `_Walk._visit` would do is to take the step. */
static bool is_ordinary(PyObject *walk, PyObject *node) {
    return get(node, Node_device) == get(walk, _Walk_device) &&
           get(node, Node_variable) == Py_None && get(node, Node_op) != pick &&
           is_set(node, Node_inputs) && !has_key(get(walk, _Walk_detours), node) &&
           !PySet_Contains(get(walk, _Walk_targets), node);
}

static bool drop_value(PyObject *node) {
    if (get(node, Node_value) == Py_None) return true;
    int is_pure = attribute_is_true(get(node, Node_op), s_pure);
    if (is_pure > 0) {
        set(node, Node_dropped, Py_True);
        set(node, Node_value, Py_None);
    }
    return is_pure >= 0;
}

/* _Walk.run(order), with no tracer. */
PyObject *run_twin(const Call *call) {
    if (!takes(call, 2) || !Py_IS_TYPE(call->args[0], _Walk)) return DECLINE;
    Ref mode = get_mode();
    if (!mode || get(mode, Mode_tracer) != Py_None) return DECLINE;
    PyObject *walk = call->args[0], *cotangents = get(walk, _Walk_cotangents);
    double free_from = PyFloat_AsDouble(get(walk, _Walk_free_from));
    Ref order = PyErr_Occurred() ? NULL : PySequence_Tuple(call->args[1]);
    if (!order) return NULL;
    set(walk, _Walk_device, Py_None);
    for (Py_ssize_t n = PyTuple_GET_SIZE(order); n--;) {
        PyObject *node = PyTuple_GET_ITEM(order, n);
        if (!is_node(node)) return PyErr_Format(PyExc_TypeError, "expected a node, not %R", node);
        if (has_key(table(walk, Cotangents_products), node) &&
            !succeeded(CALL_METHOD(s_add_products, cotangents, node))) {
            return NULL;
        }
        if (has_key(table(walk, Cotangents_pending), node)) {
            PyObject *result = is_ordinary(walk, node) ? step(walk, node) : DECLINE;
            if (declined(result)) result = CALL_METHOD(s__visit, walk, node);
            if (!succeeded(result)) return NULL;
        }
        if (serial_of(node) >= free_from && !drop_value(node)) return NULL;
    }
    Py_RETURN_NONE;
}
