/* Taking a view and reading one: the twins for `_graph/views.py`. */

#include "speedups.h"

/* `Link.current`, of a view: a borrowed tensor, or NULL if the Python must look. */
static PyObject *current(PyObject *tensor, PyObject *mode) {
    PyObject *link = get(tensor, Tensor__link);
    if (!Py_IS_TYPE(link, Link)) return NULL;
    PyObject *base = get(link, Link_base), *cached = get(link, Link_cached);
    /* A link holds the very integer that its base had. */
    bool is_current = Py_IS_TYPE(base, Tensor) && cached != Py_None &&
                      get(link, Link_version) == get(base, Tensor__version) &&
                      get(link, Link_tracer) == get(mode, Mode_tracer);
    return is_current ? cached : NULL;
}

/* A view's present value. Anything else is given as it is. */
PyObject *plain(PyObject *tensor, PyObject *mode) {
    if (!Py_IS_TYPE(tensor, View)) return Py_NewRef(tensor);
    PyObject *cached = current(tensor, mode);
    return cached ? Py_NewRef(cached) : CALL_METHOD(s__plain, tensor);
}

PyObject *plain_twin(const Call *call) {
    if (!takes(call, 1) || !Py_IS_TYPE(call->args[0], View)) return DECLINE;
    Ref mode = get_mode();
    return mode ? Py_XNewRef(current(call->args[0], mode)) : NULL;
}

/* A plain tensor's number of elements, or -1. */
static double size_of(PyObject *tensor) {
    Ref value = hold(tensor, Tensor__value);
    Ref size = PyObject_GetAttr(value, s_size);
    return size ? PyFloat_AsDouble(size) : -1;
}

/* The first `Link.derive`, for a link that has only its recipe so far. */
static bool derive(PyObject *link, PyObject *parent, PyObject *mode) {
    Ref source = plain(parent, mode);
    if (!source || !Py_IS_TYPE(source, Tensor)) return false;
    bool is_nested = Py_IS_TYPE(parent, View);
    Ref base = is_nested ? hold(get(parent, Tensor__link), Link_base) : Py_NewRef(parent);
    if (!Py_IS_TYPE(base, Tensor)) return false;

    Ref derived = apply(get(link, Link_op), &source, 1, get(link, Link_settings), false);
    if (!derived) return false;
    if (is_set(base, Tensor__version)) {
        double own = size_of(derived), whole = own < 0 ? -1 : size_of(source);
        if (whole < 0) return false;
        if (own < whole * PyFloat_AsDouble(COPY_BELOW)) {
            Py_SETREF(derived, CALL_METHOD(s_copy, derived, s_K));
            if (!derived) return false;
        }
    }
    PyObject *node = get(base, Tensor__node), *own = get(source, Tensor__node);
    set(link, Link_recording, boolean(is_set(mode, Mode_recording) || !is_tracked_node(own)));
    set(link, Link_base, base);
    set(link, Link_origin, is_node(node) ? get(node, Node_serial) : zero);
    set(link, Link_cached, derived);
    set(link, Link_version, get(base, Tensor__version));
    return true;
}

static bool derive_under_lock(PyObject *link, PyObject *parent, PyObject *mode) {
    Ref lock = PyObject_GetAttr(shared, s_lock);
    if (!lock || !succeeded(CALL_METHOD(s_acquire, lock))) return false;
    bool is_derived = derive(link, parent, mode);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (!succeeded(CALL_METHOD(s_release, lock)) && !type) return false;
    PyErr_Restore(type, error, traceback);
    return is_derived;
}

/* `views.view`, of a tensor or a view, with no tracer and no index arrays. */
PyObject *view(PyObject *parent, PyObject *op, PyObject *restore, PyObject *settings,
               PyObject *mode) {
    Ref arrays = PyTuple_New(0);
    Ref serial = arrays ? PyObject_CallNoArgs(next_serial) : NULL;
    Ref link = serial ? Link->tp_alloc(Link, 0) : NULL;
    if (!link) return NULL;
    set(link, Link_serial, serial);
    set(link, Link_parent, parent);
    set(link, Link_op, op);
    set(link, Link_restore, restore);
    set(link, Link_arrays, arrays);
    set(link, Link_settings, settings);
    set(link, Link_earlier, Py_None);
    set(link, Link_variable, Py_None);
    set(link, Link_tracer, Py_None);
    if (!derive_under_lock(link, parent, mode)) return NULL;

    PyObject *tensor = View->tp_alloc(View, 0);
    if (!tensor) return NULL;
    set(tensor, Tensor__device, get(parent, Tensor__device));
    set(tensor, Tensor__link, link);
    set(tensor, Tensor__version, zero);
    set(tensor, Tensor__rebinds, Py_False);
    return tensor;
}

/* view(parent, op, restore, **settings) */
PyObject *view_twin(const Call *call) {
    PyObject *const *args = call->args;
    if (call->count != 3 || !(Py_IS_TYPE(args[0], Tensor) || Py_IS_TYPE(args[0], View))) {
        return DECLINE;
    }
    Ref mode = get_mode();
    if (!mode || get(mode, Mode_tracer) != Py_None) return DECLINE;
    Ref settings = settings_of(call);
    return settings ? view(args[0], args[1], args[2], settings, mode) : NULL;
}
