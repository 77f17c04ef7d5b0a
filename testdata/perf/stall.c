// A server with three planted waits: a lock that is held for 120 ms, a slow fsync, and a thread without a CPU.
// An idle thread sleeps for longer than any of them.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;
static volatile int done, hogging;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static void spin(double seconds) {
  for (double end = now() + seconds; now() < end;) {}
}

static void table_get(void) {
  pthread_mutex_lock(&table);
  pthread_mutex_unlock(&table);
}

static void compact(void) {
  pthread_mutex_lock(&table);
  spin(0.12);
  pthread_mutex_unlock(&table);
}

static void flush_log(void) {
  static char log[1 << 25];
  int file = open("stall.log", O_CREAT | O_WRONLY, 0600);
  memset(log, 1, sizeof log);
  if (write(file, log, sizeof log) > 0) fsync(file);
  unlink("stall.log");
}

static void resize_images(void) {
  while (hogging) {}
}

static void *run(void *name) {
  pthread_setname_np(pthread_self(), name);
  if (!strcmp(name, "worker")) {
    while (!done) usleep(10000), table_get();
  } else if (!strcmp(name, "compactor")) {
    usleep(150000), compact();
  } else if (!strcmp(name, "logger")) {
    flush_log();
  } else if (!strcmp(name, "timer")) {
    usleep(600000);
  } else {
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){0});
    resize_images(), usleep(1000);
  }
  return 0;
}

int main(void) {
  char *names[] = {"worker", "compactor", "logger", "timer", "starved"};
  pthread_t threads[5];
  for (int i = 0; i < 4; i++) pthread_create(threads + i, 0, run, names[i]);
  usleep(300000);
  // The last thread shares this one's CPU.
  cpu_set_t cpu;
  CPU_ZERO(&cpu);
  CPU_SET(sched_getcpu(), &cpu);
  sched_setaffinity(0, sizeof cpu, &cpu);
  hogging = 1;
  pthread_create(threads + 4, 0, run, names[4]);
  usleep(20000);
  spin(0.2);
  hogging = 0, done = 1;
  for (int i = 0; i < 5; i++) pthread_join(threads[i], 0);
}
