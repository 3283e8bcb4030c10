/* A simulation that restarts, and handles no signal. Rank 0 appends each frame to `trajectory`. After every
 * third frame, all ranks write their states to one file by MPI-IO, which is then renamed to `checkpoint`. A
 * restart cuts the trajectory back to that frame, so it needs both files from the same moment. The program
 * ends after the frame whose number is in ../last-frame, and touches ../ready after its first checkpoint. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct State {
  long frame;
  long trajectory_size;
  long sum;
};

static void require(int condition, const char* what) {
  if (condition) return;
  perror(what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void save(const struct State* state, int rank) {
  MPI_File file;
  MPI_File_open(MPI_COMM_WORLD, "checkpoint.new", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
  MPI_File_write_at(file, rank * sizeof *state, state, sizeof *state, MPI_BYTE, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank != 0) return;
  require(rename("checkpoint.new", "checkpoint") == 0, "checkpoint");
  close(open("../ready", O_WRONLY | O_CREAT, 0666));
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);

  long last = 0;
  FILE* input = fopen("../last-frame", "r");
  require(input != NULL && fscanf(input, "%ld", &last) == 1, "../last-frame");
  struct State state = {0};
  const int checkpoint = open("checkpoint", O_RDONLY);
  require(checkpoint < 0 || pread(checkpoint, &state, sizeof state, rank * sizeof state) == sizeof state,
          "checkpoint");
  if (checkpoint >= 0) close(checkpoint);

  int trajectory = -1;
  if (rank == 0) {
    trajectory = open("trajectory", O_WRONLY | O_CREAT | O_APPEND, 0666);
    require(trajectory >= 0 && ftruncate(trajectory, state.trajectory_size) == 0, "trajectory");
    printf("starting after frame %ld\n", state.frame);
    fflush(stdout);
  }
  while (state.frame < last) {
    long total = 0;
    usleep(200000);
    ++state.frame;
    state.sum += rank;
    MPI_Allreduce(&state.sum, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) state.trajectory_size += dprintf(trajectory, "frame %ld sum %ld\n", state.frame, total);
    if (state.frame % 3 == 0) save(&state, rank);
  }
  return MPI_Finalize();
}
