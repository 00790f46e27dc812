/* What the twins share. See __init__.py. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#ifdef Py_GIL_DISABLED
#error "The twins rely on the GIL, so a free-threaded Python runs without them."
#endif

#pragma GCC visibility push(hidden)

/* References.

   A call, and even an allocation, may run Python and let in another thread, which can rebind a
   tensor or cut a node. So whatever is read from a slot and used after one is held as a `Ref`. */

static inline void release(PyObject **reference) { Py_XDECREF(*reference); }

/* A strong reference, or NULL, that is let go at the end of its block. */
#define Ref __attribute__((cleanup(release))) PyObject *

static inline PyObject *hand_over(PyObject **reference) {
    PyObject *object = *reference;
    *reference = NULL;
    return object;
}

/* A short list of strong references on the stack. Longer ones move to the heap. */
typedef struct {
    Py_ssize_t count;
    PyObject **items;
    PyObject *first[8];
} RefList;

static inline void release_all(RefList *list) {
    while (list->count) Py_DECREF(list->items[--list->count]);
    if (list->items != list->first) PyMem_Free(list->items);
}

#define Refs(name) __attribute__((cleanup(release_all))) RefList name = {0, name.first, {0}}

static inline bool reserve(RefList *list, Py_ssize_t count) {
    if (count <= (Py_ssize_t)Py_ARRAY_LENGTH(list->first)) return true;
    return (list->items = PyMem_New(PyObject *, count)) || PyErr_NoMemory();
}

/* Take over a new reference. False if there is none, because of an error. */
static inline bool push(RefList *list, PyObject *item) {
    if (item) list->items[list->count++] = item;
    return item;
}

/* What the C imports: X(module, name). */

#define CLASSES(X) \
    X("_base.mode", Mode) \
    X("_graph.node", Node) \
    X("_graph.node", TracedNode) \
    X("_graph.node", Pending) \
    X("_graph.rules", BackwardRule) \
    X("_graph.rules", Formula) \
    X("_graph.tensor", Tensor) \
    X("_graph.views", Link) \
    X("_graph.views", View) \
    X("_graph.watch", Watch) \
    X("_engine.cotangents", Cotangents) \
    X("_engine.reverse", _Walk) \
    X("_primitives.partial", Cleared) \
    X("_primitives.partial", Masked) \
    X("_primitives.partial", Product) \
    X("_primitives.partial", Selected)

#define OBJECTS(X) \
    X("_base.locking", shared) \
    X("_base.mode", _mode) \
    X("_graph.dispatch", _record) \
    X("_graph.markers", pick) \
    X("_graph.node", EXPIRED) \
    X("_graph.node", NO_SETTINGS) \
    X("_graph.node", next_serial) \
    X("_graph.operands", NUMPY_TYPES) \
    X("_graph.operands", convert) \
    X("_graph.scope", check_not_escaped) \
    X("_graph.views", COPY_BELOW) \
    X("_engine.calling", _as_gradient) \
    X("_engine.calling", _one_for_each_input) \
    X("_engine.calling", call_formula) \
    X("_engine.calling", fit) \
    X("_engine.calling", formula_for) \
    X("_engine.calling", tensor_of) \
    X("_primitives.basic", add) \
    X("_primitives.basic", filled) \
    X("_primitives.basic", multiply) \
    X("_primitives.basic", where) \
    X("_primitives.indexing", WHOLE) \
    X("_primitives.indexing", add_at) \
    X("_primitives.indexing", getitem) \
    X("_primitives.indexing", setitem) \
    X("_ops.indexing", _restore)

/* The slots that it reads or fills: X(class, name). */
#define SLOTS(X) \
    X(Mode, recording) X(Mode, scopes) X(Mode, step) X(Mode, tracer) \
    X(Tensor, _device) X(Tensor, _link) X(Tensor, _node) X(Tensor, _rebinds) X(Tensor, _value) \
    X(Tensor, _version) \
    X(Node, device) X(Node, dropped) X(Node, dtype) X(Node, inputs) X(Node, op) X(Node, scopes) \
    X(Node, serial) X(Node, settings) X(Node, shape) X(Node, spent) X(Node, step) X(Node, value) \
    X(Node, variable) X(TracedNode, levels) X(TracedNode, tracked) \
    X(Link, arrays) X(Link, base) X(Link, cached) X(Link, earlier) X(Link, op) X(Link, origin) \
    X(Link, parent) X(Link, recording) X(Link, restore) X(Link, serial) X(Link, settings) \
    X(Link, tracer) X(Link, variable) X(Link, version) \
    X(BackwardRule, holomorphic) X(BackwardRule, is_missing) X(BackwardRule, joint) \
    X(BackwardRule, parts) X(BackwardRule, trusted) \
    X(Formula, function) X(Formula, is_positional) X(Formula, reads) \
    X(Selected, arrays) X(Selected, g) X(Selected, index) X(Masked, g) X(Masked, mask) \
    X(Cotangents, live) X(Cotangents, pending) X(Cotangents, products) X(Cotangents, readers) \
    X(Cotangents, skipped_a_mask) X(Watch, left_graph) \
    X(_Walk, cotangents) X(_Walk, detours) X(_Walk, device) X(_Walk, free_from) X(_Walk, targets) \
    X(_Walk, wanted) X(_Walk, watch)

/* Interned strings, for attributes and keys. */
#define NAMES(X) \
    X(K) X(_deliver) X(_holds_program) X(_kernels) X(_leave_graph) X(_overwriting) X(_plain) \
    X(_rules) X(_saves) X(_visit) X(acquire) X(add_products) X(apply) X(backend) X(backward) \
    X(compute) X(copy) X(device) X(dtype) X(hooks) X(index) X(itemsize) X(kind) X(live) X(lock) \
    X(nin) X(overwrite) X(owns) X(pure) X(release) X(setting) X(shape) X(size) X(traced) X(value)

#define DECLARE_CLASS(module, name) extern PyTypeObject *name;
#define DECLARE_OBJECT(module, name) extern PyObject *name;
#define DECLARE_SLOT(class, name) extern Py_ssize_t class##_##name;
#define DECLARE_NAME(name) extern PyObject *s_##name;
CLASSES(DECLARE_CLASS)
OBJECTS(DECLARE_OBJECT)
SLOTS(DECLARE_SLOT)
NAMES(DECLARE_NAME)
extern PyObject *zero;

/* Slots. The object must be known to be of the slot's class. */

static inline PyObject *get(PyObject *object, Py_ssize_t slot) {
    PyObject *value = *(PyObject **)((char *)object + slot);
    return value ? value : Py_None;
}

static inline PyObject *hold(PyObject *object, Py_ssize_t slot) {
    return Py_NewRef(get(object, slot));
}

static inline void set(PyObject *object, Py_ssize_t slot, PyObject *value) {
    Py_XSETREF(*(PyObject **)((char *)object + slot), Py_NewRef(value));
}

/* For flags, whose truth cannot raise. */
static inline bool is_set(PyObject *object, Py_ssize_t slot) {
    PyObject *flag = get(object, slot);
    return flag == Py_True || (flag != Py_False && PyObject_IsTrue(flag) > 0);
}

static inline PyObject *boolean(bool value) { return value ? Py_True : Py_False; }

static inline bool is_node(PyObject *x) { return Py_IS_TYPE(x, Node) || Py_IS_TYPE(x, TracedNode); }

static inline bool is_tracked_node(PyObject *x) {
    return Py_IS_TYPE(x, Node) || (Py_IS_TYPE(x, TracedNode) && is_set(x, TracedNode_tracked));
}

static inline bool is_python_scalar(PyObject *x) {
    return PyFloat_CheckExact(x) || PyLong_CheckExact(x) || PyBool_Check(x) ||
           PyComplex_CheckExact(x);
}

/* Calls. */

#define ARGUMENTS(...) \
    (PyObject *[]){__VA_ARGS__}, sizeof((PyObject *[]){__VA_ARGS__}) / sizeof(PyObject *)
#define CALL(function, ...) PyObject_Vectorcall(function, ARGUMENTS(__VA_ARGS__), NULL)
#define CALL_METHOD(name, ...) PyObject_VectorcallMethod(name, ARGUMENTS(__VA_ARGS__), NULL)

/* Whether a call succeeded, where its result is of no use. */
static inline bool succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result;
}

/* A twin gives a new reference, or NULL with an error, or else it declines: NULL with none. */
#define DECLINE NULL

static inline bool declined(PyObject *result) { return !result && !PyErr_Occurred(); }

typedef struct {
    PyObject *const *args;
    Py_ssize_t count;
    PyObject *keywords; /* the names of the arguments after the first `count`, or NULL */
    PyObject *op;       /* the one that the twin was made for */
} Call;

static inline bool takes(const Call *call, Py_ssize_t count) {
    return call->count == count && !call->keywords;
}

/* The twins: X(the Python function's name, the C function). */
#define TWINS(X) \
    X("Op.apply", op_apply_twin) \
    X("operator", operator_twin) \
    X("reflected operator", reflected_operator_twin) \
    X("Ufunc.__call__", ufunc_call_twin) \
    X("apply", apply_twin) \
    X("record", record_twin) \
    X("wrap", wrap_twin) \
    X("view", view_twin) \
    X("View._plain", plain_twin) \
    X("_basic_template", basic_template_twin) \
    X("getitem", getitem_twin) \
    X("_can_be_replayed", can_be_replayed_twin) \
    X("tracked_ancestry", tracked_ancestry_twin) \
    X("leading_to", leading_to_twin) \
    X("apply_rule", apply_rule_twin) \
    X("_Walk.run", run_twin) \
    X("_Walk._step", step_twin)

#define DECLARE_TWIN(name, function) PyObject *function(const Call *call);
TWINS(DECLARE_TWIN)

/* module.c */
PyObject *get_mode(void);
PyObject *settings_of(const Call *call);
PyObject *remembered(PyObject *op, PyObject *table, PyObject *key);
int attribute_is_true(PyObject *object, PyObject *name);
int kind_of(PyObject *dtype);

/* dispatch.c */
PyObject *wrap(PyObject *value, PyObject *node, PyObject *device);
PyObject *apply(PyObject *op, PyObject *const *inputs, Py_ssize_t count, PyObject *settings,
                bool overwrite);
PyObject *apply_any(PyObject *op, PyObject *const *inputs, Py_ssize_t count, PyObject *settings);

/* views.c */
PyObject *plain(PyObject *tensor, PyObject *mode);
PyObject *view(PyObject *parent, PyObject *op, PyObject *restore, PyObject *settings,
               PyObject *mode);

/* indexing.c */
PyObject *index_setting(PyObject *template);

#pragma GCC visibility pop
