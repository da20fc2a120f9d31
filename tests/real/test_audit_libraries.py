"""Real header libraries beside torch's headers, from the system's folders and from a conda prefix."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support import write_files

from extsmith.toolchain.conda import CondaForge

pytestmark = pytest.mark.real

DEBIAN_PACKAGES = "libcereal-dev libboost-serialization-dev libeigen3-dev libprotobuf-dev protobuf-compiler"
TORCH = "#include <c10/util/Half.h>\n#include <iostream>\n#include <memory>\n#include <sstream>\n"
SHAPES = """
struct Shape {
  virtual ~Shape() = default;
  virtual float area() const = 0;
  template <class Archive> void serialize(Archive&, unsigned) {}
};
"""
# Each library's program, what it links with, and what it prints. All but Eigen depend on self-registration.
PROGRAMS = {
    "cereal": (
        """
#include <cereal/archives/binary.hpp>
#include <cereal/types/polymorphic.hpp>
struct Square : Shape {
  float side = 0;
  float area() const override { return c10::Half(side) * side; }
  template <class Archive> void serialize(Archive& archive, unsigned) { archive(side); }
};
CEREAL_REGISTER_TYPE(Square)
CEREAL_REGISTER_POLYMORPHIC_RELATION(Shape, Square)
int main() {
  auto square = std::make_shared<Square>();
  square->side = 3;
  std::shared_ptr<Shape> saved = square, loaded;
  std::stringstream stream;
  cereal::BinaryOutputArchive{stream}(saved);
  cereal::BinaryInputArchive{stream}(loaded);
  std::cout << loaded->area();
}""",
        "",
        "9",
    ),
    "boost": (
        """
#include <boost/archive/text_iarchive.hpp>
#include <boost/archive/text_oarchive.hpp>
#include <boost/serialization/export.hpp>
struct Square : Shape {
  float side = 0;
  float area() const override { return c10::Half(side) * side; }
  template <class Archive> void serialize(Archive& archive, unsigned) {
    archive & boost::serialization::base_object<Shape>(*this) & side;
  }
};
BOOST_CLASS_EXPORT(Square)
int main() {
  Square square;
  square.side = 4;
  Shape *const saved = &square, *loaded;
  std::stringstream stream;
  { boost::archive::text_oarchive archive(stream); archive << saved; }
  { boost::archive::text_iarchive archive(stream); archive >> loaded; }
  std::cout << loaded->area();
}""",
        "-lboost_serialization",
        "16",
    ),
    "eigen": (
        """
#include <eigen3/Eigen/Core>
int main() {
  Eigen::Matrix4f matrix = Eigen::Matrix4f::Constant(c10::Half(0.5f));
  std::cout << (matrix * Eigen::Vector4f(1, 2, 3, 4)).sum();
}""",
        "",
        "20",
    ),
    "protobuf": (
        """
#include "square.pb.cc"
int main() {
  namespace pb = google::protobuf;
  Square square;
  square.set_side(c10::Half(5.f));
  const pb::Descriptor* type = pb::DescriptorPool::generated_pool()->FindMessageTypeByName("Square");
  std::unique_ptr<pb::Message> loaded(pb::MessageFactory::generated_factory()->GetPrototype(type)->New());
  if (!loaded->ParseFromString(square.SerializeAsString())) return 1;
  std::cout << loaded->GetReflection()->GetFloat(*loaded, type->field(0));
}""",
        "-lprotobuf",
        "5",
    ),
}


@pytest.fixture(scope="module", params=["system", "conda"])
def prefix(request, shared_cache, tmp_path_factory):
    if request.param == "system":
        listed = subprocess.run(["dpkg", "--status", *DEBIAN_PACKAGES.split()], capture_output=True)
        assert not listed.returncode, f"these tests need: apt-get install {DEBIAN_PACKAGES}"
        return Path("/usr")
    conda, folder = CondaForge(shared_cache / "v1/packages/conda-forge"), tmp_path_factory.mktemp("conda")
    conda.install(conda.solve(["cereal", "eigen", "libboost-devel", "libprotobuf"]), folder / "prefix")
    return folder / "prefix"


@pytest.mark.parametrize("library", PROGRAMS)
def test_a_program_passes_the_audit_and_is_right(target, tmp_path, prefix, library):
    source, libraries, expected = PROGRAMS[library]
    proto = 'syntax = "proto3"; message Square { float side = 1; }'
    write_files(tmp_path, {"a.cpp": TORCH + SHAPES + source, "square.proto": proto})
    flags, linking = "-std=c++20 -O2" if library == "eigen" else "-std=c++20", libraries.split()
    if library == "boost":  # newer releases record column numbers, which only the plain compile keeps
        flags += " -DBOOST_DISABLE_CURRENT_LOCATION"
    if library == "protobuf":
        subprocess.run([prefix / "bin/protoc", "--cpp_out=.", "square.proto"], cwd=tmp_path, check=True)
    if prefix != Path("/usr"):
        flags += f" -isystem {prefix}/include"  # as conda's activation scripts pass it
        linking = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", *linking]
    # torch bundles another release of protobuf, so its folder comes last.
    flags += f" -idirafter {target.site}/torch/include"
    script = f'g++ {flags} -c a.cpp -o a.o && cat "$EXTSMITH_BUILD_STATE/events"'

    result = target.extsmith("run", "--audit", "--", "sh", "-c", script, cwd=tmp_path)

    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert {"fast": "a.cpp"} in events
    assert any(re.match(r"audit: a.cpp: \d+ functions and objects match", e.get("note", "")) for e in events)
    subprocess.run(
        ["g++", "a.o", "-Wl,--copy-dt-needed-entries", *linking, "-o", "a"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output([tmp_path / "a"], text=True) == expected
