#include "hub.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <memory>
#include <random>
#include <regex>

namespace examples {
namespace {

namespace fs = std::filesystem;

std::string get_env(const char* name, const std::string& default_value) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : default_value;
}

size_t write_to_stream(const char* bytes, size_t /*one*/, size_t count, void* stream) {
  return static_cast<std::ofstream*>(stream)->write(bytes, static_cast<std::streamsize>(count))
             ? count
             : 0;
}

// Writes to a temporary file and renames it, so that `target` is never a partial download.
void download_file(const std::string& url, const fs::path& target) {
  fmt::print(stderr, "downloading {}\n", url);
  fs::create_directories(target.parent_path());
  const fs::path temporary_path =
      fmt::format("{}.{:x}.part", target.string(), std::random_device()());
  std::ofstream stream(temporary_path, std::ios::binary);

  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  char error_message[CURL_ERROR_SIZE] = "";
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_TIME, 120L);
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, error_message);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, write_to_stream);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &stream);
  const CURLcode result = curl_easy_perform(curl.get());
  stream.close();
  if (result != CURLE_OK || !stream) {
    fs::remove(temporary_path);
    throw std::runtime_error(fmt::format("cannot download {} to {}: {}", url, target.string(),
                                         stream ? error_message : "the file cannot be written"));
  }
  fs::rename(temporary_path, target);
}

}  // namespace

fs::path get_model_file(const std::string& model, const std::string& file) {
  if (fs::is_directory(model)) return fs::path(model) / file;
  if (!std::regex_match(model, std::regex(R"(\w[\w.-]*/\w[\w.-]*)")))
    throw std::runtime_error(model +
                             " is neither a directory nor a model ID of the form owner/model");

  const std::string user_cache = get_env("XDG_CACHE_HOME", get_env("HOME", ".") + "/.cache");
  const fs::path cache = get_env("TREADLE_CACHE_DIR", user_cache + "/treadle");
  fs::path path = cache / "models" / model / file;
  if (!fs::exists(path)) {
    const std::string endpoint = get_env("HF_ENDPOINT", "https://huggingface.co");
    download_file(fmt::format("{}/{}/resolve/main/{}",
                              endpoint.substr(0, endpoint.find_last_not_of('/') + 1), model, file),
                  path);
  }
  return path;
}

}  // namespace examples
