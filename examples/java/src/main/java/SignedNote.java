import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import com.google.protobuf.Timestamp;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.stub.MetadataUtils;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.security.SecureRandom;
import java.time.Instant;
import java.util.Base64;
import java.util.HexFormat;
import java.util.concurrent.TimeUnit;
import neotoma.v1.InstanceServiceGrpc;
import neotoma.v1.InstanceServiceOuterClass.GetInfoRequest;
import neotoma.v1.ObservationOuterClass.Facts;
import neotoma.v1.ObservationOuterClass.Observation;
import neotoma.v1.ValueOuterClass.Value;
import neotoma.v1.Write.SignedWrite;
import neotoma.v1.Write.WriteHeader;
import neotoma.v1.WriteServiceGrpc;
import neotoma.v1.WriteServiceOuterClass.WriteRequest;
import org.bouncycastle.crypto.params.Ed25519PrivateKeyParameters;
import org.bouncycastle.crypto.signers.Ed25519Signer;
import org.bouncycastle.crypto.util.PrivateKeyFactory;
import org.bouncycastle.util.io.pem.PemReader;

/** Signs and stores a note with bare stubs, as docs/wire.md describes, and prints its ID. */
public record SignedNote(Ed25519PrivateKeyParameters key, String instanceId) {
  public static void main(String[] arguments) throws Exception {
    if (arguments.length != 3) {
      System.err.println("Usage: SignedNote ADDRESS KEY_FILE TEXT");
      System.exit(2);
    }
    var facts = Facts.newBuilder().putFields("body", Value.newBuilder().setText(arguments[2]).build());
    var note = Observation.newBuilder().setEntityType("note").setKey("from-java").setFacts(facts);

    // Beyond loopback, use TlsChannelCredentials.
    var channel = Grpc.newChannelBuilder(arguments[0], InsecureChannelCredentials.create()).build();
    try {
      var info =
          InstanceServiceGrpc.newBlockingStub(channel)
              .withDeadlineAfter(30, TimeUnit.SECONDS)
              .getInfo(GetInfoRequest.getDefaultInstance());
      var writer = new SignedNote(readKey(Path.of(arguments[1])), info.getInstanceId());
      var metadata = new Metadata();
      metadata.put(
          Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER),
          "Bearer " + writer.token());
      var reply =
          WriteServiceGrpc.newBlockingStub(channel)
              .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(metadata))
              .withDeadlineAfter(30, TimeUnit.SECONDS)
              .write(WriteRequest.newBuilder().setSigned(writer.signedWrite(note)).build());
      System.out.println(reply.getResults(0).getEntityId());
    } finally {
      channel.shutdownNow();
    }
  }

  static Ed25519PrivateKeyParameters readKey(Path file) throws Exception {
    try (var pem = new PemReader(Files.newBufferedReader(file))) {
      return (Ed25519PrivateKeyParameters)
          PrivateKeyFactory.createKey(pem.readPemObject().getContent());
    }
  }

  String token() {
    var base64 = Base64.getUrlEncoder().withoutPadding();
    var subject = HexFormat.of().formatHex(key.generatePublicKey().getEncoded());
    var expiry = Instant.now().getEpochSecond() + 600;
    var claims = "{\"sub\":\"" + subject + "\",\"aud\":\"" + instanceId + "\",\"exp\":" + expiry + "}";
    var input =
        base64.encodeToString("{\"alg\":\"EdDSA\"}".getBytes(UTF_8))
            + "."
            + base64.encodeToString(claims.getBytes(UTF_8));
    return input + "." + base64.encodeToString(sign(input.getBytes(UTF_8)));
  }

  SignedWrite signedWrite(Observation.Builder observation) throws Exception {
    var salt = new byte[16];
    new SecureRandom().nextBytes(salt);
    var body = observation.setSalt(ByteString.copyFrom(salt)).build().toByteString();
    var hash = MessageDigest.getInstance("SHA-256").digest(body.toByteArray());
    var now = Instant.now();
    var header =
        WriteHeader.newBuilder()
            .setFormatVersion(1)
            .setInstanceId(instanceId)
            .setSpace("default")
            .setWriterKey(ByteString.copyFrom(key.generatePublicKey().getEncoded()))
            .setWrittenAt(Timestamp.newBuilder().setSeconds(now.getEpochSecond()).setNanos(now.getNano()))
            .addObservationHashes(ByteString.copyFrom(hash))
            .build()
            .toByteString();
    var signature = sign(ByteString.copyFromUtf8("neotoma.write.v1\n").concat(header).toByteArray());
    return SignedWrite.newBuilder()
        .setHeader(header)
        .addObservations(body)
        .setSignature(ByteString.copyFrom(signature))
        .build();
  }

  byte[] sign(byte[] message) {
    var signer = new Ed25519Signer();
    signer.init(true, key);
    signer.update(message, 0, message.length);
    return signer.generateSignature();
  }
}
