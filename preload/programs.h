/* Notes each program that is about to run, and each that has loaded this library, so that the runner misses none. */
#pragma once

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>

static void start(void);

static __typeof__(execve) *next_execve, *next_execvpe;
static __typeof__(fexecve) *next_fexecve;
static __typeof__(posix_spawn) *next_posix_spawn, *next_posix_spawnp;
static __typeof__(system) *next_system;
static __typeof__(popen) *next_popen;

static void find_program_starters(void)
{
	FIND(execve), FIND(execvpe), FIND(fexecve), FIND(posix_spawn), FIND(posix_spawnp), FIND(system), FIND(popen);
}

__attribute__((noinline)) static void note_start(void)
{
	char path[PATH_MAX] = "";

	syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof(path) - 1);
	note(STARTED, getpid(), path);
}

#define EXECUTE(path, call) \
	start(); \
	note(EXECUTING, getpid(), path); \
	int result = call; \
	note(EXEC_FAILED, getpid(), ""); \
	return result

int execve(const char *path, char *const words[], char *const variables[])
{
	EXECUTE(path, next_execve(path, words, variables));
}

int execvpe(const char *name, char *const words[], char *const variables[])
{
	EXECUTE(name, next_execvpe(name, words, variables));
}

int fexecve(int file, char *const words[], char *const variables[])
{
	EXECUTE(words[0] ? words[0] : "", next_fexecve(file, words, variables));
}

int execveat(int folder, const char *path, char *const words[], char *const variables[], int flags)
{
	EXECUTE(path, syscall(SYS_execveat, folder, path, words, variables, flags));
}

/* libc's own versions of these five would go past the functions above. */
int execv(const char *path, char *const words[])
{
	return execve(path, words, environ);
}

int execvp(const char *name, char *const words[])
{
	return execvpe(name, words, environ);
}

#define EXECUTE_LIST(function, path, first, has_variables) \
	va_list rest; \
	size_t count = 1; \
	va_start(rest, first); \
	while (va_arg(rest, char *)) \
		count++; \
	va_end(rest); \
	char *words[count + 1], **variables; \
	words[0] = (char *)first; \
	va_start(rest, first); \
	for (size_t at = 1; at <= count; at++) \
		words[at] = va_arg(rest, char *); \
	variables = has_variables ? va_arg(rest, char **) : environ; \
	va_end(rest); \
	return function(path, words, variables)

int execl(const char *path, const char *first, ...)
{
	EXECUTE_LIST(execve, path, first, 0);
}

int execle(const char *path, const char *first, ...)
{
	EXECUTE_LIST(execve, path, first, 1);
}

int execlp(const char *name, const char *first, ...)
{
	EXECUTE_LIST(execvpe, name, first, 0);
}

#define SPAWN(name) \
	int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, \
		 const posix_spawnattr_t *attributes, char *const words[], char *const variables[]) \
	{ \
		pid_t own, *child = pid ? pid : &own; \
		start(); \
		int error = next_##name(child, path, actions, attributes, words, variables); \
		if (!error) \
			note(SPAWNED, *child, path); \
		return error; \
	}

SPAWN(posix_spawn)
SPAWN(posix_spawnp)

/* The id of the shell that libc starts is not known, so the note has one that no process will answer with. */
static void note_shell(void)
{
	const char *preloaded = getenv("LD_PRELOAD");

	start();
	if (!preloaded || !memmem(preloaded, strlen(preloaded), log_path, strlen(log_path) - strlen(".log")))
		note(EXECUTING, 0, "/bin/sh");
}

int system(const char *command)
{
	note_shell();
	return next_system(command);
}

FILE *popen(const char *command, const char *mode)
{
	note_shell();
	return next_popen(command, mode);
}
