// The real Arm NN as a command: `real_armnn SOURCE COPY [NAME FILE]... -- [NAME FILE]...`
//
// Reads SOURCE (.tflite or .armnn), serializes it to COPY and runs it on CpuRef. The inputs, named before
// `--`, are read from their files as raw bytes, and the outputs are written to theirs.
// If none is named, nothing runs.

#include <armnn/ArmNN.hpp>
#include <armnnDeserializer/IDeserializer.hpp>
#include <armnnSerializer/ISerializer.hpp>
#include <armnnTfLiteParser/ITfLiteParser.hpp>

#include <fstream>
#include <iostream>
#include <iterator>
#include <map>

using Bytes = std::vector<uint8_t>;

static Bytes read(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return Bytes(std::istreambuf_iterator<char>(file), {});
}

static armnn::BindingPointInfo paired(const armnnDeserializer::BindingPointInfo& point) {
    return {point.m_BindingId, point.m_TensorInfo};
}

int main(int count, char** arguments) try {
    const std::string source = arguments[1], copy = arguments[2];
    auto deserializer = armnnDeserializer::IDeserializer::Create();
    auto serializer = armnnSerializer::ISerializer::Create();
    auto parser = armnnTfLiteParser::ITfLiteParser::Create();
    const bool tflite = source.ends_with(".tflite");
    auto network = tflite ? parser->CreateNetworkFromBinaryFile(source.c_str())
                          : deserializer->CreateNetworkFromBinary(read(source));
    serializer->Serialize(*network);
    {
        std::ofstream file(copy, std::ios::binary);
        serializer->SaveSerializedToStream(file);
    }
    if (count == 4) return 0;

    auto runtime = armnn::IRuntime::Create({});
    armnn::NetworkId id;
    std::string error;
    auto optimized = armnn::Optimize(*network, {armnn::Compute::CpuRef}, runtime->GetDeviceSpec());
    if (runtime->LoadNetwork(id, std::move(optimized), error) != armnn::Status::Success)
        throw std::runtime_error(error);

    std::map<std::string, Bytes> given, results;
    armnn::InputTensors inputs;
    armnn::OutputTensors outputs;
    int at = 3;
    for (; std::string(arguments[at]) != "--"; at += 2) {
        auto [binding, info] = tflite ? parser->GetNetworkInputBindingInfo(0, arguments[at])
                                      : paired(deserializer->GetNetworkInputBindingInfo(0, arguments[at]));
        Bytes& data = given[arguments[at + 1]] = read(arguments[at + 1]);
        if (data.size() != info.GetNumBytes()) throw std::runtime_error("an input has the wrong size");
        inputs.emplace_back(binding, armnn::ConstTensor(info, data.data()));
    }
    for (++at; at < count; at += 2) {
        auto [binding, info] = tflite ? parser->GetNetworkOutputBindingInfo(0, arguments[at])
                                      : paired(deserializer->GetNetworkOutputBindingInfo(0, arguments[at]));
        Bytes& data = results[arguments[at + 1]] = Bytes(info.GetNumBytes());
        outputs.emplace_back(binding, armnn::Tensor(info, data.data()));
    }
    if (runtime->EnqueueWorkload(id, inputs, outputs) != armnn::Status::Success)
        throw std::runtime_error("the run failed");
    for (auto& [path, data] : results)
        std::ofstream(path, std::ios::binary).write(reinterpret_cast<char*>(data.data()), data.size());
} catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
