// Restart each process that uses the managed ROCm under that ROCm's own dynamic loader.
//
// The managed ROCm needs a newer glibc than the host's, and a process cannot change its glibc once
// it runs. A child process does not inherit its parent's loader either, but it does inherit
// LD_AUDIT. The loader calls this library before it loads any of the program's own, so the process
// can still be replaced with no side effect. Programs that do not use ROCm are left as they are.
//
// It uses no C library and no headers, so it works with any glibc, and the managed clang compiles
// it on a machine that has no development packages. Like the managed ROCm, it is for x86-64 only.

#define EXPORTED __attribute__((visibility("default")))

typedef unsigned long word;
struct segment { unsigned type, flags; word offset, address, physical, size, memory, alignment; };
struct link_map { word base; const char *name; };

enum { SYS_WRITE = 1, SYS_ACCESS = 21, SYS_EXECVE = 59, SYS_READLINK = 89, SYS_EXIT_GROUP = 231 };
enum { AT_PHDR = 3, AT_PHNUM = 5, AT_BASE = 7, PT_LOAD = 1, PT_INTERP = 3, PT_PHDR = 6, PF_X = 1 };

static int argument_count;
static char **arguments, **environment;
static const char *loader, *search_path, *preloads, *rocm_directory, *rocm_libraries;
static char program[4096];
static bool is_private, has_started, has_managed_hip, has_other_rocm;

static long system_call(long number, word first, word second, word third) {
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return number;
}

static word length(const char *text) {
    word count = 0;
    while (text[count]) count++;
    return count;
}

// Return the rest of `text` if it starts with `prefix`.
static const char *after(const char *text, const char *prefix) {
    while (*prefix) {
        if (*text++ != *prefix++) return nullptr;
    }
    return text;
}

static bool contains(const char *bytes, word size, const char *part) {
    word part_size = length(part);
    for (word i = 0; i + part_size <= size; i++) {
        if (bytes[i] == *part && after(bytes + i, part)) return true;
    }
    return false;
}

static const char *base_name(const char *path) {
    const char *name = path + length(path);
    while (name > path && name[-1] != '/') name--;
    return name;
}

static char *append(char *end, const char *text) {
    while ((*end = *text++)) end++;
    return end;
}

static const char *variable(const char *name_and_equals) {
    for (char **entry = environment; *entry; entry++) {
        if (after(*entry, name_and_equals)) return after(*entry, name_and_equals);
    }
    return "";
}

// Like getauxval(). The kernel's table follows the environment.
static word auxiliary_value(word type) {
    char **end = environment;
    while (*end) end++;
    for (word *entry = (word *)(end + 1); entry[0]; entry += 2) {
        if (entry[0] == type) return entry[1];
    }
    return 0;
}

// Return whether the program's segments of one type contain `text`. Code is not searched.
static bool program_mentions(unsigned type, const char *text) {
    const struct segment *first = (void *)auxiliary_value(AT_PHDR);
    const struct segment *end = first + auxiliary_value(AT_PHNUM);
    word base = 0;
    for (const struct segment *each = first; each < end; each++) {
        if (each->type == PT_PHDR) base = (word)first - each->address;
        bool is_only_code = (each->flags & PF_X) && each->offset;
        if (each->type != type || is_only_code) continue;
        if (contains((char *)(base + each->address), each->size, text)) return true;
    }
    return false;
}

static void fail(const char *message) {
    const char *parts[] = {"hipbuild: error: ", arguments[0], message};
    for (int i = 0; i < 3; i++) system_call(SYS_WRITE, 2, (word)parts[i], length(parts[i]));
    system_call(SYS_EXIT_GROUP, 127, 0, 0);
}

static void restart(void) {
    // --library-path replaces LD_LIBRARY_PATH, which the parent may have set for this process.
    const char *inherited = variable("LD_LIBRARY_PATH=");
    char path[length(search_path) + length(inherited) + 2];
    char *end = append(path, search_path);
    if (*inherited) append(append(end, ":"), inherited);

    const char *command[argument_count + 8];
    const char **next = command;
    *next++ = loader;
    *next++ = "--library-path", *next++ = path;
    *next++ = "--preload", *next++ = preloads;
    *next++ = "--argv0", *next++ = arguments[0];  // Python uses this to find its venv.
    *next++ = program;
    for (int i = 1; i <= argument_count; i++) *next++ = arguments[i];
    system_call(SYS_EXECVE, (word)loader, (word)command, (word)environment);
    fail(" failed to start the managed ROCm's loader. Was the toolchain removed?\n");
}

// Return whether the program may load ROCm with dlopen(), when it is too late to restart.
static bool may_load_rocm_later(void) {
    if (after(base_name(program), "python")) return true;
    // After a restart /proc/self/exe is the loader. That would break clang, which mentions HIP too.
    return program_mentions(PT_LOAD, "libamdhip64") && !program_mentions(PT_LOAD, "/proc/self/exe");
}

__attribute__((constructor)) static void start(int argc, char **argv, char **envp) {
    argument_count = argc, arguments = argv, environment = envp;
    loader = variable("PRIVATE_LOADER=");
    search_path = variable("PRIVATE_LOADER_PATH=");
    preloads = variable("PRIVATE_LOADER_PRELOAD=");
    rocm_directory = variable("PRIVATE_LOADER_ROCM=");
    rocm_libraries = variable("PRIVATE_LOADER_LIBRARIES=");
    long size = system_call(SYS_READLINK, (word)"/proc/self/exe", (word)program, sizeof program - 1);
    if (!*loader || size < 0) return;

    // There is no AT_BASE if a loader was run as a command, as by ldd or by restart().
    is_private = !auxiliary_value(AT_BASE) || program_mentions(PT_INTERP, loader);
    if (!is_private && may_load_rocm_later()) restart();
}

// Returning 0 makes the loader unload this library.
EXPORTED unsigned la_version(unsigned) { return *loader && *program ? 1 : 0; }

EXPORTED void la_preinit(word *) { has_started = true; }

// The loader calls this with the name of each library, and then with each path that it tries.
EXPORTED const char *la_objsearch(const char *name, word *, unsigned) {
    if (has_other_rocm && after(name, rocm_directory)) return nullptr;
    if (is_private || has_started) return name;
    char entry[length(name) + 3];
    append(append(append(entry, ":"), name), ":");
    if (contains(rocm_libraries, length(rocm_libraries), entry)) restart();
    return name;
}

// Return whether a library is part of a wheel that bundles ROCm: PyTorch's, or one of AMD's.
static bool comes_with_rocm(const char *path) {
    if (!contains(path, length(path), "-packages/")) return false;
    char hip[length(path) + sizeof "libamdhip64.so"];
    append(hip, path);
    append((char *)base_name(hip), "libamdhip64.so");
    bool is_beside_hip = system_call(SYS_ACCESS, (word)hip, 0, 0) == 0;
    return is_beside_hip || contains(path, length(path), "/_rocm_sdk_");
}

// hipbuild does not use this library for a Python whose torch includes ROCm. But a script can start
// such a Python, and that process must not get two runtimes.
EXPORTED unsigned la_objopen(struct link_map *library, long, word *) {
    const char *managed_name = after(library->name, rocm_directory);
    if (managed_name) has_managed_hip |= after(managed_name, "libamdhip64.so") != nullptr;
    else has_other_rocm |= comes_with_rocm(library->name);
    if (has_managed_hip && has_other_rocm) {
        fail(" has loaded the managed ROCm, and now loads a second ROCm from a wheel such as torch\n"
             "hint: import torch first, or specify its Python: hipbuild run --python EXE\n");
    }
    return 0;
}
