#include "settings.h"

#include "../common/command_line.h"

Settings parse_settings(int argc, char** argv) {
  Settings settings;
  CLI::App app("Trains a 3D autoencoder on one volume, and prints where the time of backward went.", "volume");
  app.add_option("--input", settings.source.input, "A 3D or 4D .npy file; without one, a volume is made up")
      ->type_name("FILE");
  app.add_option("--size", settings.source.size,
                 "The edge of the made-up volume (96), or of the cube that the input is cropped or padded to")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--channels", settings.source.channels,
                 "Which axis of a 4D input counts channels; auto takes the shorter")
      ->check(CLI::IsMember({"auto", "first", "last"}))
      ->capture_default_str();
  app.add_option("--steps", settings.steps, "Training steps")->check(CLI::Range(1, 1 << 30))->capture_default_str();
  app.add_option("--device", settings.device, "cpu, cuda or cuda:N")->capture_default_str();
  app.add_flag("--naive", settings.naive, "Make a common mistake: let the input and the target require gradients");
  parse_or_exit(app, argc, argv);
  return settings;
}
