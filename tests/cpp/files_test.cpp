// The C++ file API. The Python tests check compatibility with NumPy and the safetensors package.
#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <numeric>

#include "helpers.h"

namespace treadle::tests {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class Files : public testing::Test {
 protected:
  Files() {
    std::string pattern = fs::temp_directory_path() / "treadle-XXXXXX";
    directory = mkdtemp(pattern.data());
  }
  ~Files() override { fs::remove_all(directory); }

  std::ptrdiff_t count_files() const {
    return std::distance(fs::directory_iterator(directory), {});
  }

  fs::path directory;
};

std::vector<int> load_ints(const fs::path& path) {
  const Array x = load(path);
  return x.to_vector<int>();
}

TEST(Streams, ConvertInChunksOnUploadAndDownload) {
  constexpr std::int64_t count = 2'500'001;
  std::int64_t next = 0;
  std::size_t max_chunk_bytes = 0;
  const auto read = [&](std::span<std::byte> chunk) {
    max_chunk_bytes = std::max(max_chunk_bytes, chunk.size());
    for (std::size_t i = 0; i < chunk.size(); i += 8, ++next) std::memcpy(&chunk[i], &next, 8);
  };
  const Array x = asarray(HostStream{read, HostType::of<std::int64_t>(), {count}}, {int32});
  EXPECT_EQ(x.dtype(), int32);

  std::vector<int> values(count - 3), expected(count - 3);
  std::span remaining = std::as_writable_bytes(std::span(values));
  stream_to(x[Slice{.start = 3}], [&](std::span<const std::byte> chunk) {
    max_chunk_bytes = std::max(max_chunk_bytes, chunk.size());
    std::ranges::copy(chunk, remaining.begin());
    remaining = remaining.subspan(chunk.size());
  });
  std::iota(expected.begin(), expected.end(), 3);
  EXPECT_TRUE(values == expected);
  EXPECT_LT(max_chunk_bytes, x.nbytes());
}

TEST_F(Files, LoadReturnsArrayOrStateDictByFormat) {
  save(directory / "x.npy", reshape(arange(6), {2, 3}).T());
  EXPECT_THAT(load_ints(directory / "x.npy"), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT([&] { nn::Module().load_state_dict(load(directory / "x.npy")); },
              fails_with<TypeError>("holds an Array"));

  const nn::Linear first(3, 2), second(3, 2);
  save(directory / "x.safetensors", first.state_dict());
  second.load_state_dict(load(directory / "x.safetensors"));
  EXPECT_EQ(first.weight().get().to_vector<float>(), second.weight().get().to_vector<float>());
  EXPECT_THAT([&] { load_ints(directory / "x.safetensors"); },
              fails_with<TypeError>("a StateDict"));
}

TEST_F(Files, SafetensorsSupportsPartialReads) {
  const fs::path path = directory / "x.safetensors";
  save(path, {{"a", reshape(arange(6), {3, 2})}, {"b", 1.5}}, {{"note", "é"}});
  const SafetensorsFile file(path);
  EXPECT_THAT(file.keys(), ElementsAre("a", "b"));
  EXPECT_EQ(file.metadata(), (Metadata{{"note", "é"}}));
  EXPECT_THAT(file.load_rows("a", 1, 3).to_vector<int>(), ElementsAre(2, 3, 4, 5));
  EXPECT_EQ(file.load_rows("a", 3, 3).shape(), (Shape{0, 2}));
  EXPECT_THAT([&] { file.load_rows("a", 2, 4); },
              fails_with<IndexError>("rows [2, 4) are out of range"));
  EXPECT_THAT([&] { file.load_rows("b", 0, 1); }, fails_with<IndexError>("of shape ()"));
  EXPECT_THAT([&] { file.load("c"); }, fails_with<ValueError>("no array named 'c'"));
  fs::resize_file(path, 10);
  EXPECT_THAT([&] { file.load("a"); }, fails_with<ValueError>("truncated after it was opened"));
}

TEST_F(Files, LoadsShardedCheckpoint) {
  save(directory / "1.safetensors", {{"a", arange(2)}});
  save(directory / "2.safetensors", {{"b", arange(3)}});
  std::ofstream(directory / "model.safetensors.index.json")
      << R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})";
  const StateDict arrays = load(directory);
  EXPECT_THAT(arrays.at("a").to_vector<int>(), ElementsAre(0, 1));
  EXPECT_THAT(SafetensorsFile(directory).load_rows("b", 1, 3).to_vector<int>(), ElementsAre(1, 2));
}

TEST_F(Files, RejectsInvalidTensorNames) {
  const fs::path path = directory / "x.safetensors";
  EXPECT_THAT([&] { save(path, {{"\xff", Array(1)}}); }, fails_with<ValueError>("valid UTF-8"));
  EXPECT_THAT([&] { save(path, {{"__metadata__", Array(1)}}); },
              fails_with<ValueError>("is reserved"));
  EXPECT_EQ(count_files(), 0);
}

TEST_F(Files, FailedSaveKeepsOriginalAndRemovesTemporaryFile) {
  const fs::path path = directory / "x.npy";
  save(path, arange(3));
  const Array large = make_random_array({10'000});
  large.to_vector<float>();

  // RLIMIT_FSIZE simulates a full disk.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit reduced_limit{1000, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &reduced_limit);
  EXPECT_THAT([&] { save(path, large); }, fails_with<FileError>("x.npy: File too large"));
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);

  EXPECT_THROW(save(path, take(large, asarray({10'000}))), IndexError);
  EXPECT_THAT(load_ints(path), ElementsAre(0, 1, 2));
  EXPECT_EQ(count_files(), 1);
}

TEST_F(Files, SaveFollowsSymlinksAndPreservesPermissions) {
  const fs::path link = directory / "link.npy", target = directory / "target";
  fs::create_symlink("target", link);
  save(link, arange(2));
  const fs::perms mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::others_read;
  fs::permissions(target, mode);
  save(link, arange(3));
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_THAT(load_ints(target), ElementsAre(0, 1, 2));
  EXPECT_EQ(fs::status(target).permissions(), mode);

  fs::create_symlink("loop.npy", directory / "loop.npy");
  EXPECT_THROW(save(directory / "loop.npy", arange(2)), FileError);
  EXPECT_EQ(count_files(), 3);
}

struct Trainer {
  nn::Sequential model{nn::Linear(5, 8), nn::BatchNorm1d(8), nn::Dropout(0.5), nn::Linear(8, 1)};
  optim::AdamW adam{model.parameters()};

  std::vector<float> run_steps(int step_count) const {
    const auto step = compile([&] {
      const Array x = random::normal({16, 5});
      auto [loss, grads] =
          value_and_grad([&] { return nn::mse_loss(model(x), x[{Slice{}, Slice{.stop = 1}}]); },
                         model.parameters());
      adam.step(grads);
      return loss;
    });
    std::vector<float> losses;
    while (step_count-- > 0) losses.push_back(step().item<float>());
    return losses;
  }

  std::vector<std::vector<double>> get_state() const {
    std::vector<std::vector<double>> values;
    for (const StateDict& state_dict : {model.state_dict(), adam.state_dict()}) {
      for (const auto& [name, x] : state_dict) values.push_back(x.to_vector<double>());
    }
    return values;
  }
};

TEST_F(Files, TrainingResumesBitExactly) {
  const fs::path path = directory / "checkpoint.safetensors";
  random::seed(7);
  const Trainer first;
  first.adam.set_lr(0.02);
  first.run_steps(3);
  save_checkpoint(path, first.model, first.adam, {{"epoch", "3"}});
  const std::vector<float> losses = first.run_steps(4);

  random::seed(8);
  const Trainer second;
  EXPECT_EQ(load_checkpoint(path, second.model, second.adam), (Metadata{{"epoch", "3"}}));
  EXPECT_EQ(second.run_steps(4), losses);
  EXPECT_EQ(second.get_state(), first.get_state());
}

TEST_F(Files, IncompatibleCheckpointChangesNoState) {
  const fs::path path = directory / "checkpoint.safetensors";
  const Trainer first, second;
  save_checkpoint(path, first.model, optim::SGD(first.model.parameters()));
  const auto before = second.get_state();
  EXPECT_THAT([&] { load_checkpoint(path, second.model, second.adam); },
              fails_with<ValueError>("missing keys: step, state.0.exp_avg"));
  EXPECT_EQ(second.get_state(), before);

  save(path, first.model.state_dict());
  EXPECT_THAT([&] { load_checkpoint(path, second.model, second.adam); },
              fails_with<ValueError>("unexpected key '0.bias'"));
}

}  // namespace
}  // namespace treadle::tests
