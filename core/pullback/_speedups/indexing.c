/* Indexing with integers and slices: the twins for `_ops/indexing.py`. */

#include "speedups.h"

static bool is_plain_end(PyObject *end) { return end == Py_None || PyLong_CheckExact(end); }

static bool is_plain_slice(PyObject *item) {
    PySliceObject *slice = (PySliceObject *)item;
    return PySlice_Check(item) && is_plain_end(slice->start) && is_plain_end(slice->stop) &&
           is_plain_end(slice->step);
}

static bool is_within(PyObject *item, PyObject *length) {
    if (!PyLong_CheckExact(item) || !PyLong_CheckExact(length)) return false;
    int overflow;
    long long position = PyLong_AsLongLongAndOverflow(item, &overflow), size;
    return !overflow && (size = PyLong_AsLongLong(length), -size <= position && position < size);
}

/* `_basic_template`. It declines where that gives None. */
static PyObject *basic_template(PyObject *index, PyObject *shape) {
    bool is_tuple = PyTuple_CheckExact(index);
    PyObject **items = is_tuple ? &PyTuple_GET_ITEM(index, 0) : &index;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(index) : 1, ellipses = 0;
    if (!PyTuple_Check(shape)) return DECLINE;
    Py_ssize_t spare = PyTuple_GET_SIZE(shape);
    for (Py_ssize_t i = 0; i < count; i++) {
        ellipses += items[i] == Py_Ellipsis;
        spare -= items[i] != Py_Ellipsis && items[i] != Py_None;
    }
    if (ellipses > 1 || spare < ellipses) return DECLINE;

    Ref template = PyTuple_New(ellipses ? count - 1 + spare : count);
    for (Py_ssize_t i = 0, axis = 0, filled = 0; template && i < count; i++) {
        PyObject *item = items[i];
        if (item == Py_Ellipsis) {
            for (Py_ssize_t end = axis + spare; axis < end; axis++) {
                PyTuple_SET_ITEM(template, filled++, Py_NewRef(WHOLE));
            }
            continue;
        }
        if (item != Py_None) {
            if (!is_plain_slice(item) && !is_within(item, PyTuple_GET_ITEM(shape, axis))) {
                return DECLINE;
            }
            axis++;
        }
        PyTuple_SET_ITEM(template, filled++, Py_NewRef(item));
    }
    return hand_over(&template);
}

PyObject *basic_template_twin(const Call *call) {
    return takes(call, 2) ? basic_template(call->args[0], call->args[1]) : DECLINE;
}

/* `{"index": template}` */
PyObject *index_setting(PyObject *template) {
    Ref settings = PyDict_New();
    return !settings || PyDict_SetItem(settings, s_index, template) ? NULL : hand_over(&settings);
}

/* getitem(x, index) */
PyObject *getitem_twin(const Call *call) {
    if (!takes(call, 2)) return DECLINE;
    PyObject *x = call->args[0];
    Ref mode = get_mode();
    if (!mode || get(mode, Mode_tracer) != Py_None) return DECLINE;
    Ref source = plain(x, mode);
    if (!source || !Py_IS_TYPE(source, Tensor)) return DECLINE;
    Ref value = hold(source, Tensor__value);
    Ref shape = PyObject_GetAttr(value, s_shape);
    Ref template = shape ? basic_template(call->args[1], shape) : NULL;
    if (!template || !PyTuple_GET_SIZE(shape)) return DECLINE;

    bool is_element = PyTuple_GET_SIZE(template) == PyTuple_GET_SIZE(shape);
    for (Py_ssize_t i = 0; is_element && i < PyTuple_GET_SIZE(template); i++) {
        is_element = PyLong_CheckExact(PyTuple_GET_ITEM(template, i));
    }
    Ref settings = index_setting(template);
    if (!settings) return NULL;
    return is_element ? apply(getitem, &source, 1, settings, false)
                      : view(x, getitem, _restore, settings, mode);
}
