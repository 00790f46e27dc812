/* The `Twin` type, and importing what the twins use. */

#include "speedups.h"

#include <structmember.h>

#define DEFINE_CLASS(module, name) PyTypeObject *name;
#define DEFINE_OBJECT(module, name) PyObject *name;
#define DEFINE_SLOT(class, name) Py_ssize_t class##_##name;
#define DEFINE_NAME(name) PyObject *s_##name;
CLASSES(DEFINE_CLASS)
OBJECTS(DEFINE_OBJECT)
SLOTS(DEFINE_SLOT)
NAMES(DEFINE_NAME)
PyObject *zero;

static bool has_started;

/* The present mode. It declines one of a generator, whose fields are worked out as they are read. */
PyObject *get_mode(void) {
    Ref mode = NULL;
    if (PyContextVar_Get(_mode, NULL, &mode) < 0) return NULL;
    return Py_IS_TYPE(mode, Mode) ? hand_over(&mode) : DECLINE;
}

/* A call's keyword arguments as a dict. */
PyObject *settings_of(const Call *call) {
    if (!call->keywords) return Py_NewRef(NO_SETTINGS);
    Ref settings = PyDict_New();
    for (Py_ssize_t i = 0; settings && i < PyTuple_GET_SIZE(call->keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(call->keywords, i);
        if (PyDict_SetItem(settings, name, call->args[call->count + i]) < 0) return NULL;
    }
    return hand_over(&settings);
}

/* `op.<table>[key]`, where the table is a dict that works out what it lacks. */
PyObject *remembered(PyObject *op, PyObject *table, PyObject *key) {
    Ref answers = PyObject_GetAttr(op, table);
    if (!answers) return NULL;
    PyObject *answer = PyDict_GetItemWithError(answers, key);
    return answer ? Py_NewRef(answer) : PyErr_Occurred() ? NULL : PyObject_GetItem(answers, key);
}

int attribute_is_true(PyObject *object, PyObject *name) {
    Ref value = PyObject_GetAttr(object, name);
    return value ? PyObject_IsTrue(value) : -1;
}

/* `dtype.kind` as a character, or -1. */
int kind_of(PyObject *dtype) {
    Ref kind = PyObject_GetAttr(dtype, s_kind);
    return kind ? (int)PyUnicode_ReadChar(kind, 0) : -1;
}

/* A twin stands wherever its Python function would: it binds as a method, and has its attributes. */

typedef PyObject *(*Body)(const Call *call);

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    Body body;
    PyObject *function;
    PyObject *op;
    PyObject *weak_references;
} Twin;

static PyObject *twin_call(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    Twin *twin = (Twin *)self;
    if (has_started) {
        PyObject *keywords = names && PyTuple_GET_SIZE(names) ? names : NULL;
        PyObject *result = twin->body(&(Call){args, PyVectorcall_NARGS(count), keywords, twin->op});
        if (!declined(result)) return result;
    }
    return PyObject_Vectorcall(twin->function, args, count, names);
}

static PyObject *twin_bind(PyObject *self, PyObject *instance, PyObject *owner) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *twin_attribute(PyObject *self, PyObject *name) {
    PyObject *function = ((Twin *)self)->function;
    if (!PyUnicode_CompareWithASCIIString(name, "__wrapped__")) return Py_NewRef(function);
    bool is_own = !PyUnicode_CompareWithASCIIString(name, "__reduce_ex__");
    return is_own ? PyObject_GenericGetAttr(self, name) : PyObject_GetAttr(function, name);
}

/* Like a function, it is pickled by name, and is its own copy. */
static PyObject *twin_reduce(PyObject *self, PyObject *protocol) {
    return PyObject_GetAttrString(((Twin *)self)->function, "__qualname__");
}

static PyObject *twin_repr(PyObject *self) {
    return PyUnicode_FromFormat("<twin of %R>", ((Twin *)self)->function);
}

static int twin_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Twin *)self)->function);
    Py_VISIT(((Twin *)self)->op);
    return 0;
}

static void twin_free(PyObject *self) {
    PyObject_GC_UnTrack(self);
    if (((Twin *)self)->weak_references) PyObject_ClearWeakRefs(self);
    Py_DECREF(((Twin *)self)->function);
    Py_DECREF(((Twin *)self)->op);
    PyObject_GC_Del(self);
}

static PyTypeObject TwinType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pullback._speedups._twins.Twin",
    .tp_basicsize = sizeof(Twin),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_vectorcall_offset = offsetof(Twin, vectorcall),
    .tp_weaklistoffset = offsetof(Twin, weak_references),
    .tp_methods = (PyMethodDef[]){{"__reduce_ex__", twin_reduce, METH_O}, {NULL}},
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = twin_bind,
    .tp_getattro = twin_attribute,
    .tp_repr = twin_repr,
    .tp_traverse = twin_traverse,
    .tp_dealloc = twin_free,
};

static PyObject *stale(const char *missing) {
    return PyErr_Format(PyExc_ImportError,
                        "pullback's C extension was built from another version, and they differ "
                        "in %s. Install pullback again, or set PULLBACK_SPEEDUPS=0.", missing);
}

static PyObject *make_twin(PyObject *module, PyObject *args) {
    PyObject *function, *op;
    const char *name;
    if (!PyArg_ParseTuple(args, "OsO", &function, &name, &op)) return NULL;
    Body body = NULL;
#define FIND_TWIN(own, candidate) if (!strcmp(name, own)) body = candidate;
    TWINS(FIND_TWIN)
    if (!body) return stale(name);
    /* The twins belong to the first import of pullback. Another has classes of its own. */
    if (has_started && op == Py_None) return Py_NewRef(function);
    Twin *twin = PyObject_GC_New(Twin, &TwinType);
    if (!twin) return NULL;
    twin->vectorcall = twin_call, twin->body = body, twin->weak_references = NULL;
    twin->function = Py_NewRef(function), twin->op = Py_NewRef(op);
    PyObject_GC_Track(twin);
    return (PyObject *)twin;
}

static PyObject *import(const char *module_name, const char *name) {
    Ref module = PyImport_ImportModule(module_name);
    if (!module) return NULL;
    PyObject *found = PyObject_GetAttrString(module, name);
    return found ? found : stale(name);
}

/* Where a class keeps one of its `__slots__`, or 0. */
static Py_ssize_t offset_of(PyTypeObject *class, const char *name) {
    Ref slot = PyObject_GetAttrString((PyObject *)class, name);
    if (slot && Py_IS_TYPE(slot, &PyMemberDescr_Type)) {
        return ((PyMemberDescrObject *)slot)->d_member->offset;
    }
    stale(name);
    return 0;
}

static PyObject *start(PyObject *module, PyObject *unused) {
    if (has_started) Py_RETURN_NONE;
#define IMPORT(module, name) if (!(name = (void *)import("pullback." module, #name))) return NULL;
#define FIND_SLOT(class, name) if (!(class##_##name = offset_of(class, #name))) return NULL;
#define INTERN(name) if (!(s_##name = PyUnicode_InternFromString(#name))) return NULL;
    CLASSES(IMPORT)
    OBJECTS(IMPORT)
    SLOTS(FIND_SLOT)
    NAMES(INTERN)
    if (!(zero = PyLong_FromLong(0))) return NULL;
    has_started = true;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"twin", make_twin, METH_VARARGS, "twin(function, name, op): see pullback._speedups.twin."},
    {"start", start, METH_NOARGS, "Import what the twins use, and let them run."},
    {NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_twins", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__twins(void) {
    return PyType_Ready(&TwinType) < 0 ? NULL : PyModule_Create(&definition);
}
