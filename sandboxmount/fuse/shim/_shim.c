/* Stands between pyfuse3 and libfuse, and passes on what pyfuse3 leaves out. _shim.pyi describes the module.
 *
 * This defines a few of libfuse's public functions, and is made global before pyfuse3 is loaded, so pyfuse3 calls
 * these instead. It is not linked to libfuse: it looks the real ones up in whichever copy pyfuse3 brought.
 * All of it runs on the thread that answers requests, which holds the GIL.
 */

#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#define FUSE_USE_VERSION 32
#include <dlfcn.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#define LIBFUSE_FUNCTIONS(each) \
    each(fuse_pkgversion) each(fuse_reply_create) each(fuse_reply_err) each(fuse_reply_lock) each(fuse_reply_open) \
    each(fuse_req_ctx) each(fuse_req_interrupt_func) each(fuse_req_interrupted) each(fuse_session_fd) \
    each(fuse_session_receive_buf)
#define DECLARE(name) static __typeof__(name) *real_##name;
LIBFUSE_FUNCTIONS(DECLARE)

typedef struct fuse_file_info file_info;
typedef struct fuse_lowlevel_ops handlers;

static void *pyfuse3_library;
static handlers pyfuse3;
static PyObject *on_interrupt, *on_lock;
static struct fuse_session *latest_session;
static bool is_reached;

/* pyfuse3 calls a request's handler before it reads another request, so the handler can begin by asking for these. */
static fuse_req_t current;
static unsigned long long closed_ino, closing_owner;

/* Interrupts */

static void interrupted(fuse_req_t req, void *unused)
{
    PyObject *result = PyObject_CallFunction(on_interrupt, "N", PyLong_FromVoidPtr(req));
    if (!result)
        PyErr_WriteUnraisable(on_interrupt);
    Py_XDECREF(result);
}

static void begin(fuse_req_t req)
{
    current = req;
    real_fuse_req_interrupt_func(req, interrupted, NULL);
}

#define SPREAD(...) __VA_ARGS__
#define INTERRUPTIBLE(each) \
    each(access, (, int mask), (, mask)) \
    each(create, (, const char *name, mode_t mode, file_info *fi), (, name, mode, fi)) \
    each(fsync, (, int only_data, file_info *fi), (, only_data, fi)) \
    each(fsyncdir, (, int only_data, file_info *fi), (, only_data, fi)) \
    each(getattr, (, file_info *fi), (, fi)) \
    each(link, (, fuse_ino_t parent, const char *name), (, parent, name)) \
    each(lookup, (, const char *name), (, name)) \
    each(mkdir, (, const char *name, mode_t mode), (, name, mode)) \
    each(mknod, (, const char *name, mode_t mode, dev_t device), (, name, mode, device)) \
    each(open, (, file_info *fi), (, fi)) \
    each(opendir, (, file_info *fi), (, fi)) \
    each(read, (, size_t size, off_t offset, file_info *fi), (, size, offset, fi)) \
    each(readdirplus, (, size_t size, off_t offset, file_info *fi), (, size, offset, fi)) \
    each(readlink, (), ()) \
    each(rename, (, const char *name, fuse_ino_t to, const char *as, unsigned flags), (, name, to, as, flags)) \
    each(rmdir, (, const char *name), (, name)) \
    each(setattr, (, struct stat *wanted, int fields, file_info *fi), (, wanted, fields, fi)) \
    each(statfs, (), ()) \
    each(unlink, (, const char *name), (, name)) \
    each(write_buf, (, struct fuse_bufvec *data, off_t offset, file_info *fi), (, data, offset, fi))
#define WRAP(name, parameters, arguments) \
    static void our_##name(fuse_req_t req, fuse_ino_t ino SPREAD parameters) \
    { \
        begin(req); \
        pyfuse3.name(req, ino SPREAD arguments); \
    }
INTERRUPTIBLE(WRAP)

static void our_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
    begin(req);
    pyfuse3.symlink(req, target, parent, name);
}

/* Locks */

static void our_flush(fuse_req_t req, fuse_ino_t ino, file_info *fi)
{
    begin(req);
    closed_ino = ino;
    closing_owner = fi->lock_owner;
    pyfuse3.flush(req, ino, fi);
}

static void our_release(fuse_req_t req, fuse_ino_t ino, file_info *fi)
{
    closed_ino = ino;
    closing_owner = 0;
    pyfuse3.release(req, ino, fi);
}

static void pass_lock(fuse_req_t req, fuse_ino_t ino, file_info *fi, int command, struct flock *lock, bool is_flock)
{
    begin(req);
    PyObject *result = PyObject_CallFunction(
        on_lock, "NKKKi(iLLi)O", PyLong_FromVoidPtr(req), (unsigned long long)ino, (unsigned long long)fi->fh,
        (unsigned long long)fi->lock_owner, command, (int)lock->l_type, (long long)lock->l_start,
        (long long)lock->l_len, (int)lock->l_pid, is_flock ? Py_True : Py_False);
    if (!result) {
        PyErr_WriteUnraisable(on_lock);
        real_fuse_reply_err(req, ENOLCK);
    }
    Py_XDECREF(result);
}

static void our_getlk(fuse_req_t req, fuse_ino_t ino, file_info *fi, struct flock *lock)
{
    pass_lock(req, ino, fi, F_GETLK, lock, false);
}

static void our_setlk(fuse_req_t req, fuse_ino_t ino, file_info *fi, struct flock *lock, int waits)
{
    pass_lock(req, ino, fi, waits ? F_SETLKW : F_SETLK, lock, false);
}

static void our_flock(fuse_req_t req, fuse_ino_t ino, file_info *fi, int how)
{
    struct flock lock = {.l_type = how & LOCK_EX ? F_WRLCK : how & LOCK_SH ? F_RDLCK : F_UNLCK};
    pass_lock(req, ino, fi, how & LOCK_NB ? F_SETLK : F_SETLKW, &lock, true);
}

/* The session */

/* False until `attach` has been called, which lets the package see that it is reached without mounting anything. */
static bool add_handlers(handlers *ours, const handlers *theirs, size_t *size)
{
    is_reached = true;
    if (!on_interrupt)
        return false;
    /* The table only grows at its end, so two builds agree on the part that both know. */
    *size = *size < sizeof pyfuse3 ? *size : sizeof pyfuse3;
    if (theirs->flush != our_flush) /* One of libfuse's two functions may call the other, which comes here again. */
        memcpy(&pyfuse3, theirs, *size);
    *ours = pyfuse3;
#define REPLACE(name, ...) ours->name = our_##name;
    INTERRUPTIBLE(REPLACE) REPLACE(symlink) REPLACE(flush) REPLACE(release)
    if (on_lock != Py_None) {
        REPLACE(getlk) REPLACE(setlk) REPLACE(flock)
    }
    return true;
}

/* From 3.17 the first name is a macro for the second. The labels give both, whichever header this is built with. */
struct fuse_session *new_session(struct fuse_args *, const handlers *, size_t, void *) __asm__("fuse_session_new");
struct fuse_session *new_versioned_session(struct fuse_args *, const handlers *, size_t, void *, void *)
    __asm__("fuse_session_new_versioned");

struct fuse_session *new_session(struct fuse_args *args, const handlers *theirs, size_t size, void *data)
{
    handlers ours;
    __typeof__(new_session) *real = dlsym(pyfuse3_library, "fuse_session_new");
    return latest_session = real && add_handlers(&ours, theirs, &size) ? real(args, &ours, size, data) : NULL;
}

struct fuse_session *new_versioned_session(
    struct fuse_args *args, const handlers *theirs, size_t size, void *version, void *data)
{
    handlers ours;
    __typeof__(new_versioned_session) *real = dlsym(pyfuse3_library, "fuse_session_new_versioned");
    return latest_session = real && add_handlers(&ours, theirs, &size) ? real(args, &ours, size, version, data) : NULL;
}

/* The kernel takes a request back if its caller is killed, so the descriptor must not block. pyfuse3 would leave its
 * loop at EAGAIN, but waits again after EINTR. */
int fuse_session_receive_buf(struct fuse_session *session, struct fuse_buf *buffer)
{
    int result = real_fuse_session_receive_buf(session, buffer);
    return result == -EAGAIN ? -EINTR : result;
}

/* Open flags */

/* Releases 3.14.1 to 3.16 have one more bit ahead of these two. A wheel may meet another libfuse than it was built
 * with, so the running one decides, and not the header. Before 3.11, `noflush` falls in padding and is ignored. */
struct usual_bits { int flags; unsigned : 6, cache_readdir : 1, noflush : 1; } __attribute__((may_alias));
struct later_bits { int flags; unsigned : 7, cache_readdir : 1, noflush : 1; } __attribute__((may_alias));
static bool has_later_bits;
static struct open_flags { int skips_flush, caches_listing, keeps_listing; } next_open;

static file_info *add_open_flags(file_info *fi)
{
#define SET_BITS(layout) \
    (((struct layout *)fi)->noflush = next_open.skips_flush, \
     ((struct layout *)fi)->cache_readdir = next_open.caches_listing)
    has_later_bits ? SET_BITS(later_bits) : SET_BITS(usual_bits);
    fi->keep_cache |= next_open.keeps_listing;
    next_open = (struct open_flags){0};
    return fi;
}

int fuse_reply_open(fuse_req_t req, const file_info *fi)
{
    file_info copy = *fi;
    return real_fuse_reply_open(req, add_open_flags(&copy));
}

int fuse_reply_create(fuse_req_t req, const struct fuse_entry_param *entry, const file_info *fi)
{
    file_info copy = *fi;
    return real_fuse_reply_create(req, entry, add_open_flags(&copy));
}

/* The module */

static PyObject *bind(PyObject *module, PyObject *path)
{
    const char *name = PyBytes_AsString(path);
    if (!name)
        return NULL;
    if (!(pyfuse3_library = dlopen(name, RTLD_NOW | RTLD_NOLOAD)))
        return PyErr_Format(PyExc_ImportError, "%s is not loaded", name);
#define LOOK_UP(function) \
    if (!(real_##function = dlsym(pyfuse3_library, #function))) \
        return PyErr_Format(PyExc_ImportError, "pyfuse3's libfuse has no " #function);
    LIBFUSE_FUNCTIONS(LOOK_UP)
    int minor = 0, patch = 0;
    sscanf(real_fuse_pkgversion(), "3.%d.%d", &minor, &patch);
    has_later_bits = (minor == 14 && patch > 0) || minor == 15 || minor == 16;
    return PyUnicode_FromString(real_fuse_pkgversion());
}

static PyObject *was_reached(PyObject *module, PyObject *unused)
{
    return PyBool_FromLong(is_reached);
}

static PyObject *attach(PyObject *module, PyObject *arguments)
{
    PyObject *interrupt, *lock;
    if (!PyArg_ParseTuple(arguments, "OO", &interrupt, &lock))
        return NULL;
    Py_XDECREF(on_interrupt);
    Py_XDECREF(on_lock);
    on_interrupt = Py_NewRef(interrupt);
    on_lock = Py_NewRef(lock);
    Py_RETURN_NONE;
}

static PyObject *session_descriptor(PyObject *module, PyObject *unused)
{
    return PyLong_FromLong(latest_session ? real_fuse_session_fd(latest_session) : -1);
}

static PyObject *current_request(PyObject *module, PyObject *unused)
{
    return PyLong_FromVoidPtr(current);
}

static PyObject *current_close(PyObject *module, PyObject *unused)
{
    return Py_BuildValue("KK", closed_ino, closing_owner);
}

static PyObject *caller_of(PyObject *module, PyObject *request)
{
    fuse_req_t req = PyLong_AsVoidPtr(request);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(real_fuse_req_ctx(req)->pid);
}

static PyObject *is_interrupted(PyObject *module, PyObject *request)
{
    fuse_req_t req = PyLong_AsVoidPtr(request);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(real_fuse_req_interrupted(req));
}

static int to_request(PyObject *request, void *req)
{
    *(fuse_req_t *)req = PyLong_AsVoidPtr(request);
    return !PyErr_Occurred();
}

/* A reply fails only when the connection has ended, and the loop that reads requests notices that. */
static PyObject *reply(PyObject *module, PyObject *arguments)
{
    fuse_req_t req;
    int error;
    if (!PyArg_ParseTuple(arguments, "O&i", to_request, &req, &error))
        return NULL;
    real_fuse_reply_err(req, error);
    Py_RETURN_NONE;
}

static PyObject *reply_lock(PyObject *module, PyObject *arguments)
{
    fuse_req_t req;
    int type, pid;
    long long start, length;
    if (!PyArg_ParseTuple(arguments, "O&(iLLi)", to_request, &req, &type, &start, &length, &pid))
        return NULL;
    real_fuse_reply_lock(req, &(struct flock){.l_type = type, .l_start = start, .l_len = length, .l_pid = pid});
    Py_RETURN_NONE;
}

static PyObject *set_open_flags(PyObject *module, PyObject *arguments)
{
    struct open_flags flags;
    if (!PyArg_ParseTuple(arguments, "ppp", &flags.skips_flush, &flags.caches_listing, &flags.keeps_listing))
        return NULL;
    next_open = flags;
    Py_RETURN_NONE;
}

#define METHOD(name, takes) {#name, name, takes, NULL}
static PyMethodDef methods[] = {
    METHOD(bind, METH_O),
    METHOD(was_reached, METH_NOARGS),
    METHOD(attach, METH_VARARGS),
    METHOD(session_descriptor, METH_NOARGS),
    METHOD(current_request, METH_NOARGS),
    METHOD(current_close, METH_NOARGS),
    METHOD(caller_of, METH_O),
    METHOD(is_interrupted, METH_O),
    METHOD(reply, METH_VARARGS),
    METHOD(reply_lock, METH_VARARGS),
    METHOD(set_open_flags, METH_VARARGS),
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_shim", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__shim(void)
{
    return PyModule_Create(&definition);
}
